/* The hardware abstraction layer: all that the portable logic needs of a board. No call comes from an interrupt. */
#ifndef HAL_H
#define HAL_H

#include <stdbool.h>

#include "motefix_codec.h"

/* Time in periods of the 32,768 Hz crystal (30.5 us). It wraps after 36 hours. */
typedef uint32_t ticks;
#define SECOND ((ticks)32768)

enum {
    RADIO_OFF = 0,
    PAN = 0x22,
    FRAME_HEADER_BYTES = 11,
    MAX_FRAME_BYTES = FRAME_HEADER_BYTES + MF_LONG_PAYLOAD_BYTES
};
enum { LED_RED = 1, LED_GREEN = 2, LED_BLUE = 4 };

/* Longer than the silence between a frame and its acknowledgement. */
enum { CCA_SPACING_TICKS = 7 };

typedef struct {
    int8_t rssi_dbm;
    bool has_timestamp; /* false if the frame waited behind another one */
    ticks end_time;
} frame_metadata;

ticks hal_now(void);

/* Powers the radio up on `channel`, or down for RADIO_OFF, and discards both of its buffers. While its receiver is
 * enabled, the radio itself acknowledges frames to the mote's address. */
void hal_radio_tune(uint8_t channel, bool enable_receiver);

/* Copies an IEEE 802.15.4 frame, without length and checksum, to the transmit buffer, where it outlasts transmission.
 */
void hal_radio_load(const uint8_t *frame, uint8_t length, int8_t power_dbm);

/* Waits until `start`, transmits the loaded frame, and returns when it has ended, with the receiver enabled. Returns
 * false if `start` has passed, if a frame is being received, or if `use_cca` is set and the channel is busy at `start`
 * or CCA_SPACING_TICKS earlier. */
bool hal_radio_transmit(ticks start, bool use_cca);

/* Takes the next frame, which may be an acknowledgement. Returns its length; 0 if there is none or it is corrupt. */
uint8_t hal_radio_receive(uint8_t *frame, frame_metadata *metadata);

int8_t hal_radio_energy_dbm(void);

/* Queues all `length` bytes, or none and returns false. */
bool hal_serial_write(const uint8_t *bytes, uint8_t length);

/* Returns the next byte, or -1. */
int hal_serial_read(void);

/* Stores MF_SETTINGS_BYTES for the next start. */
void hal_save_settings(const uint8_t *bytes);

uint16_t hal_battery_mv(void);
void hal_leds(uint8_t mask);

#endif
