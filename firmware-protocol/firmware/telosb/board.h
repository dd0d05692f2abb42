/* What the files of the TelosB / Tmote Sky board share, beyond hal.h. */
#ifndef BOARD_H
#define BOARD_H

#include "hal.h"
#include "msp430f1611.h"

enum { RADIO_FIFOP = 0x01, USB_POWER = 0x04, RADIO_FIFO = 0x08, RADIO_CCA = 0x10 };    /* port 1 */
enum { SPI_PINS = 0x0E, UART_PINS = 0xC0, UART_RX = 0x80 };                            /* port 3 */
enum { RADIO_SFD = 0x02, RADIO_CS = 0x04, FLASH_CS = 0x10, RADIO_POWER = 0x20, RADIO_RESET = 0x40 }; /* port 4 */

/* clock.c */
enum { TICKS_PER_MS = 33 };
uint16_t clock_start(void); /* returns noise */
void clock_wait(uint16_t duration);
uint16_t clock_trim(void);
bool clock_set_alarm(ticks when);

/* The low half of the time. The timer counts on another clock than the processor, so one reading can be torn. */
static inline __attribute__((always_inline)) uint16_t clock_read_timer(void) {
    uint16_t count;
    do count = TAR;
    while (count != TAR);
    return count;
}

/* radio.c */
void radio_start(uint16_t address);
bool radio_has_frame(void);

/* uart.c */
void uart_set_enabled(bool is_enabled);
bool uart_has_bytes(void);
bool uart_needs_clock(void);

/* battery.c */
uint16_t battery_measure(void); /* returns noise */
void battery_poll(ticks now);

#endif
