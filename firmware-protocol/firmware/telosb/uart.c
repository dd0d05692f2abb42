/* The serial line to the USB bridge: USART1 at 115200 baud, with a ring each way. */
#include "board.h"

enum { OUT_BYTES = 2048, IN_BYTES = 256, LINGER_TICKS = 64 * TICKS_PER_MS };

static volatile uint8_t out[OUT_BYTES], in[IN_BYTES];
static volatile uint16_t out_put, out_taken, in_put, in_taken;
static volatile bool sending, stirred;
static bool enabled;
static ticks quiet_at;

static void start(void) {
    P3DIR &= ~UART_RX;
    P3SEL |= UART_PINS;
    U1CTL = SWRST | CHAR;
    U1TCTL = SSEL1 | TXEPT;
    U1RCTL = URXEIE; /* take bad bytes too: the frame's CRC deals with them */
    U1BR0 = 33;      /* 3.9 MHz / 115200 is 33 and 7/8 */
    U1BR1 = 0;
    U1MCTL = 0xF7;
    ME2 |= UTXE1 | URXE1;
    U1CTL &= ~SWRST;
    IFG2 &= ~(URXIFG1 | UTXIFG1);
    IE2 |= URXIE1 | UTXIE1;
}

/* Without USB power the bridge does not drive the receive pin, whose noise would wake the mote. So it is driven low. */
static void stop(void) {
    IE2 &= ~(URXIE1 | UTXIE1);
    U1CTL = SWRST;
    ME2 &= ~(UTXE1 | URXE1);
    P3SEL &= ~UART_PINS;
    P3DIR |= UART_RX;
    out_taken = out_put;
    sending = false;
}

void uart_set_enabled(bool is_enabled) {
    if (is_enabled == enabled) return;
    enabled = is_enabled;
    if (is_enabled) start();
    else stop();
}

static inline __attribute__((always_inline)) void send_next(void) {
    uint16_t taken = out_taken;
    if (taken == out_put) {
        sending = false;
        return;
    }
    U1TXBUF = out[taken % OUT_BYTES];
    out_taken = taken + 1;
}

__attribute__((interrupt(2))) void uart_on_room(void) { send_next(); }

__attribute__((interrupt(3))) void uart_on_byte(void) {
    stirred = true;
    if (U1TCTL & URXSE) { /* a start bit woke the mote; only in this mode does the flag outlast the call */
        U1TCTL &= ~URXSE;
        if (!(IFG2 & URXIFG1)) return;
    }
    uint8_t byte = U1RXBUF;
    if (in_put - in_taken < IN_BYTES) in[in_put++ % IN_BYTES] = byte;
}

bool hal_serial_write(const uint8_t *bytes, uint8_t length) {
    uint16_t put = out_put;
    if (!enabled) return true;
    if (put - out_taken + length > OUT_BYTES) return false;
    for (const uint8_t *end = bytes + length; bytes != end; bytes++) out[put++ % OUT_BYTES] = *bytes;
    out_put = put;
    interrupts_off();
    if (!sending) {
        sending = true;
        send_next();
    }
    interrupts_on();
    return true;
}

int hal_serial_read(void) { return uart_has_bytes() ? in[in_taken++ % IN_BYTES] : -1; }

bool uart_has_bytes(void) { return in_taken != in_put; }

/* Call with interrupts off. If the answer is no, the next start bit wakes the mote. */
bool uart_needs_clock(void) {
    if (!enabled) return false;
    ticks now = hal_now();
    if (stirred) quiet_at = now + LINGER_TICKS;
    stirred = false;
    if (sending || !(U1TCTL & TXEPT) || quiet_at - now <= LINGER_TICKS) return true;
    U1TCTL |= URXSE;
    return false;
}
