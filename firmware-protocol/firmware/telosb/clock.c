/* Time from the watch crystal, and the processor's oscillator, which is trimmed against it. The oscillator drifts
 * by about 0.4% a degree and with the supply, and the serial line takes its baud rate from it. */
#include "board.h"

enum { MEASURED_TICKS = 8, TARGET_CYCLES = 952 }; /* 3.9 MHz */
enum { FIRST_SETTING = 0x780, TOP_SETTING = 0x7E0, FIRST_TRIMS = 512 };

static uint16_t setting; /* the range in bits 8 to 10, then DCOCTL */
static ticks now;

void clock_wait(uint16_t duration) {
    for (uint16_t start = clock_read_timer(); (uint16_t)(clock_read_timer() - start) <= duration;) {}
}

/* Must be called at least once in each period of the timer, 2 s. */
ticks hal_now(void) { return now += (uint16_t)(clock_read_timer() - (uint16_t)now); }

/* False if the time is too near to sleep until. It must be less than a second away. */
bool clock_set_alarm(ticks when) {
    TACCR0 = (uint16_t)when;
    TACCTL0 = CCIE;
    return (int16_t)((uint16_t)when - clock_read_timer()) > 1;
}

static uint16_t next_capture(void) {
    while (!(TBCCTL6 & CCIFG)) {}
    uint16_t cycles = TBCCR6;
    TBCCTL6 &= ~CCIFG;
    return cycles;
}

/* Erratum BCL5: a change of range by two or more can put spikes on MCLK, unless MCLK is divided by at least 4. */
static void apply_setting(void) {
    uint8_t range = (uint8_t)(XT2OFF | setting >> 8);
    DCOCTL = (uint8_t)setting;
    if (BCSCTL1 == range) return;
    BCSCTL2 = DIVM1;
    BCSCTL1 = range;
    BCSCTL2 = 0;
}

/* Counts cycles over a few ticks, moves the oscillator one step of about 0.3%, and returns the count. */
uint16_t clock_trim(void) {
    TBCCTL6 = CM0 | CCIS0 | SCS | CAP;
    next_capture(); /* switching the input can cause a capture that is no edge of the crystal */
    TBCCTL6 &= ~COV;
    uint16_t first = next_capture(), cycles = 0;
    for (uint8_t i = 0; i < MEASURED_TICKS; i++) cycles = next_capture() - first;
    bool missed = TBCCTL6 & COV; /* an interrupt took longer than a tick */
    TBCCTL6 = 0;
    if (missed) return cycles;
    if (cycles > TARGET_CYCLES + 2 && setting > 0) setting--;
    if (cycles < TARGET_CYCLES - 2 && setting < TOP_SETTING) setting++;
    apply_setting();
    return cycles;
}

uint16_t clock_start(void) {
    setting = FIRST_SETTING;
    apply_setting();
    TACTL = TASSEL0 | MC1 | TACLR; /* counts ticks */
    TBCTL = TBSSEL1 | MC1 | TBCLR; /* counts cycles */
    clock_wait(250 * TICKS_PER_MS); /* counted by the crystal, so this waits for it to start, and then to settle */
    uint16_t noise = 0;
    for (uint16_t i = 0; i < FIRST_TRIMS; i++) noise = 31 * noise + clock_trim();
    return noise;
}
