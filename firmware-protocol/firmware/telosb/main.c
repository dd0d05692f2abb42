/* Start-up, the stored identity and settings, the watchdog and sleep. */
#include "board.h"
#include "mote.h"

enum { SAVED = 0xA5, FLASH_WRITE_MV = 2700, FLASH_CLOCK_DIVISOR = 10, HOUSEKEEPING_TICKS = 64 };

/* Both are placed by link.ld. */
extern const struct {
    uint8_t address_high, address_low, role, unused;
    uint8_t settings[MF_SETTINGS_BYTES];
} identity;
extern volatile uint8_t saved_settings[MF_SETTINGS_BYTES + 1];

static mote self;
static uint16_t starts __attribute__((section(".noinit"))); /* survives a reset, and is noise after a power cut */

void hal_leds(uint8_t lit) { P5OUT = (uint8_t) ~(lit << 4); }

static void feed_watchdog(void) { WDTCTL = WDTPW | WDTCNTCL | WDTSSEL; /* one second of the crystal */ }

/* The mark goes last, so that a write that was cut short counts for nothing. The processor stalls for 15 ms. */
void hal_save_settings(const uint8_t *bytes) {
    if (hal_battery_mv() < FLASH_WRITE_MV) return;
    interrupts_off();
    FCTL2 = FWKEY | FSSEL0 | (FLASH_CLOCK_DIVISOR - 1); /* 390 kHz */
    FCTL3 = FWKEY;
    FCTL1 = FWKEY | ERASE;
    saved_settings[0] = 0;
    FCTL1 = FWKEY | WRT;
    for (uint8_t i = 0; i < MF_SETTINGS_BYTES; i++) saved_settings[i] = bytes[i];
    saved_settings[MF_SETTINGS_BYTES] = SAVED;
    FCTL1 = FWKEY;
    FCTL3 = FWKEY | LOCK;
    interrupts_on();
}

static bool load_settings(mf_settings *settings) {
    return (saved_settings[MF_SETTINGS_BYTES] == SAVED && mf_decode_settings((uint8_t *)saved_settings, settings)) ||
           mf_decode_settings(identity.settings, settings);
}

/* Spare pins are driven, the radio and the sensors are off, neither chip on the SPI bus is selected, and both pins
 * of the serial line are low. */
static void set_pins(void) {
    P1OUT = 0x00, P1DIR = 0xE0;
    P2OUT = 0x30, P2DIR = 0x7B;
    P3OUT = 0x00, P3DIR = 0xFB;
    P4OUT = 0xDD, P4DIR = 0xFD;
    P5OUT = 0xFF, P5DIR = 0xFF;
    P6OUT = 0x00, P6DIR = 0xFF;
}

static void sleep_until(ticks when) {
    interrupts_off();
    if (radio_has_frame() || uart_has_bytes() || !clock_set_alarm(when)) interrupts_on();
    else if (self.channel != RADIO_OFF || uart_needs_clock()) enter_lpm0();
    else enter_lpm3();
}

/* A tag runs its serial line only on USB power. */
static void update_uart(void) { uart_set_enabled(identity.role != MF_TAG || P1IN & USB_POWER); }

static void maintain_board(void) {
    static ticks trimmed_at;
    update_uart();
    battery_poll(self.now);
    if (self.now - trimmed_at < SECOND) return;
    trimmed_at = self.now;
    clock_trim();
}

int main(void) {
    set_pins();
    hal_leds(LED_RED | LED_GREEN | LED_BLUE);
    uint16_t entropy = clock_start();
    entropy += battery_measure() + 40503u * ++starts;
    uint16_t address = (uint16_t)identity.address_high << 8 | identity.address_low;
    mf_settings settings;
    while (address == BROADCAST || identity.role > MF_SINK || !load_settings(&settings))
        hal_leds(hal_now() & SECOND / 4 ? LED_RED | LED_GREEN | LED_BLUE : 0);
    feed_watchdog();
    radio_start(address);
    update_uart();
    interrupts_on();
    mote_start(&self, address, identity.role, &settings, entropy);
    for (ticks maintained_at = 0;;) {
        feed_watchdog();
        ticks wake_at = mote_poll(&self);
        if ((int32_t)(wake_at - self.now) > HOUSEKEEPING_TICKS && self.now - maintained_at >= SECOND / 8) {
            maintained_at = self.now;
            maintain_board();
        }
        sleep_until(wake_at);
    }
}
