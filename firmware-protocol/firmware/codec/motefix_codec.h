/* motefix's messages, to and from the payload of an active message. firmware-protocol/README.md specifies them.
 * This header and motefix_codec.c stand alone: C99, no state, no heap, no floating point. */
#ifndef MOTEFIX_CODEC_H
#define MOTEFIX_CODEC_H

#include <stdint.h>

typedef uint8_t mf_bool; /* 0 or 1. TinyOS has a `bool` of its own, which <stdbool.h> would replace. */

enum {
    MF_PAYLOAD_BYTES = 28,
    MF_LONG_PAYLOAD_BYTES = 112, /* of a compact report, between motes that all have this firmware */
    MF_SYNC_BYTES = 27,
    MF_HOPS_OFFSET = 1,
    MF_SETTINGS_BYTES = 12,
    MF_MOST_LINKS = 5,
    MF_MOST_BEACONS = 16,
    MF_MOST_ASKED = 11,
    MF_FIRST_CHANNEL = 11,
    MF_CHANNELS = 16,
    MF_NO_ROUTE = 255
};

/* Active message types of version 1, */
enum { MF_BEACON = 0xD0, MF_LINK_REPORT, MF_ENERGY_REPORT, MF_STATUS, MF_SAMPLE_ENERGY, MF_CONFIGURE, MF_HELLO };
/* and those that version 2 added. */
enum { MF_SYNC = 0xD7, MF_COMPACT_REPORT, MF_LOAD_REPORT };

/* Threshold levels of a compact report: no link was omitted; any may have been. */
enum { MF_NO_THRESHOLD = 255, MF_INFINITE_THRESHOLD = 0 };

/* Roles. */
enum { MF_ANCHOR, MF_TAG, MF_SINK };

typedef struct {
    uint16_t epoch;
    uint16_t channels; /* bit 0 is channel 11 */
    uint16_t tag_ms, anchor_ms, report_ms;
    int8_t power_dbm;
    mf_bool tags_listen;
} mf_settings;

typedef struct {
    uint8_t role;
    uint16_t sequence;
    int8_t power_dbm;
    uint8_t channel;
    mf_bool asking, extra;
    mf_bool has_network; /* whether the last three fields are sent */
    uint8_t depth;
    uint32_t clock;
    mf_settings settings;
} mf_beacon;

typedef struct {
    uint16_t sender;
    uint8_t level; /* from mf_level, after subtracting the sender's power */
    uint8_t channel, beacons;
} mf_link;

typedef struct {
    uint8_t count;
    mf_link links[MF_MOST_LINKS];
} mf_link_report;

typedef struct {
    uint16_t request;
    uint8_t channel, samples, level, peak_level;
} mf_energy_report;

typedef struct {
    uint8_t role, depth, major, minor;
    uint16_t battery_mv, dropped;
    mf_settings settings;
} mf_status;

typedef struct {
    uint16_t request;
    uint8_t channel; /* 0 for the lowest of the network's */
    uint8_t count;   /* 0 for all anchors */
    uint16_t anchors[MF_MOST_ASKED];
} mf_sample_energy;

/* A value that holds in the whole network for a limited time. */
typedef struct {
    uint16_t value;
    uint8_t remaining_s;
} mf_lease;

typedef struct {
    uint8_t role;
    mf_bool is_solicitation, is_control;
    uint8_t channel, depth;
    uint32_t clock; /* network time at the transmit command, in 1/32,768 s */
    mf_settings settings;
    mf_lease root, hopping, rate, congestion;
} mf_sync;

typedef struct {
    uint16_t tag_count, tag_superframes;
    uint8_t congestion_level, slot_percent, contention_percent, serial_percent;
} mf_load_report;

typedef struct {
    uint8_t type;
    uint8_t hops;                    /* of reports, statuses and MF_SAMPLE_ENERGY */
    uint16_t origin, boot, sequence; /* of reports and statuses */
    union {
        mf_beacon beacon;
        mf_link_report link_report;
        mf_energy_report energy_report;
        mf_status status;
        mf_sample_energy sample_energy;
        mf_settings configure;
        mf_sync sync;
        mf_load_report load_report;
    } body;
} mf_message;

/* Writes at most MF_PAYLOAD_BYTES, and returns how many. */
uint8_t mf_encode(const mf_message *message, uint8_t *payload);

/* False unless the payload is a well-formed message of this type. Compact reports are only written. */
mf_bool mf_decode(uint8_t type, const uint8_t *payload, uint8_t length, mf_message *message);

/* Whether the payload has the type, version and header of a message that is routed to a sink. */
mf_bool mf_is_routed(uint8_t type, const uint8_t *payload, uint8_t length);

/* Writes, and compares, the header of such a message. */
void mf_set_origin(uint8_t *payload, uint16_t origin, uint16_t boot, uint16_t sequence);
mf_bool mf_has_origin(const uint8_t *payload, uint16_t origin, uint16_t boot);

/* Builds a compact report in place: start it, add links while they fit, finish it, and set its origin. Links take the
 * least room in ascending order of sender. */
typedef struct {
    uint8_t *payload;
    uint8_t length, capacity;
    uint8_t channels[2];
    uint16_t sender;
} mf_compact_writer;

void mf_compact_start(mf_compact_writer *writer, uint8_t *payload, uint8_t capacity, uint8_t threshold_level);
mf_bool mf_compact_add(mf_compact_writer *writer, const mf_link *link);
uint8_t mf_compact_finish(mf_compact_writer *writer); /* returns the length, or 0 if no link was added */

void mf_encode_settings(const mf_settings *settings, uint8_t *bytes);
mf_bool mf_decode_settings(const uint8_t *bytes, mf_settings *settings);

/* The level byte for the mean of `count` (1 to MF_MOST_BEACONS) readings whose sum is `sum_dbm`. */
uint8_t mf_level(int16_t sum_dbm, uint8_t count);

/* The CC2420's PA_LEVEL for a power, or 0 if its maker states none. */
uint8_t mf_pa_level(int8_t power_dbm);

#endif
