/* What the compiler calls and no library here provides. */
#include <stddef.h>
#include <stdint.h>

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
    return to;
}

void *memset(void *to, int value, size_t size) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)to)[i] = (uint8_t)value;
    return to;
}

/* Shift and add, and shift and subtract, in 16 and in 32 bits. */
#define ARITHMETIC(type, multiply, divide, remainder)                                  \
    type multiply(type a, type b) {                                                    \
        type product = 0;                                                              \
        for (; b; a <<= 1, b >>= 1)                                                    \
            if (b & 1) product += a;                                                   \
        return product;                                                                \
    }                                                                                  \
    static type long_##divide(type *rest, type divisor) {                              \
        type quotient = 0, bit = 1;                                                    \
        for (; divisor <= *rest >> 1; divisor <<= 1) bit <<= 1;                        \
        for (; bit; bit >>= 1, divisor >>= 1)                                          \
            if (*rest >= divisor) *rest -= divisor, quotient |= bit;                   \
        return quotient;                                                               \
    }                                                                                  \
    type divide(type a, type b) { return long_##divide(&a, b); }                       \
    type remainder(type a, type b) {                                                   \
        long_##divide(&a, b);                                                          \
        return a;                                                                      \
    }

ARITHMETIC(uint16_t, __mspabi_mpyi, __mspabi_divu, __mspabi_remu)
ARITHMETIC(uint32_t, __mspabi_mpyl, __mspabi_divul, __mspabi_remul)
