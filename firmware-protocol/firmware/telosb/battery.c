/* The supply voltage, from the converter's channel for half of it. The reference takes 17 ms to settle, during
 * which the mote goes on with its work. */
#include "board.h"

#define MEASUREMENT_INTERVAL (30 * SECOND)
enum { SETTLE_TICKS = 20 * TICKS_PER_MS, FULL_SCALE = 4095, NOISE_SAMPLES = 64 };

static uint16_t millivolts;
static bool settling, high_range; /* the 2.5 V reference needs a supply of 2.8 V, so the 1.5 V one comes first */
static ticks next;

static uint16_t convert(void) {
    ADC12CTL0 |= ENC | ADC12SC;
    while (ADC12CTL1 & ADC12BUSY) {}
    ADC12CTL0 &= ~ENC;
    return ADC12MEM0;
}

static void start_reference(void) {
    ADC12CTL0 = SHT0_8 | ADC12ON | REFON | (high_range ? REF2_5V : 0);
    ADC12CTL1 = SHP;
    ADC12MCTL0 = SREF_1 | INCH_11;
}

/* Returns false if the supply is beyond the low range, so that it takes a second go. */
static bool finish(void) {
    uint16_t count = convert();
    ADC12CTL0 = 0;
    millivolts = (uint16_t)((uint32_t)count * (high_range ? 5000 : 3000) / FULL_SCALE);
    high_range = !high_range && count > FULL_SCALE - 32;
    return !high_range;
}

uint16_t battery_measure(void) {
    uint16_t noise = 0;
    do {
        start_reference();
        clock_wait(SETTLE_TICKS);
        for (uint8_t i = 0; i < NOISE_SAMPLES; i++) noise = 31 * noise + convert();
    } while (!finish());
    return noise;
}

void battery_poll(ticks now) {
    if ((int32_t)(now - next) < 0) return;
    if (settling) {
        next = finish() ? now + MEASUREMENT_INTERVAL : now;
    } else {
        start_reference();
        next = now + SETTLE_TICKS;
    }
    settling = !settling;
}

uint16_t hal_battery_mv(void) { return millivolts; }
