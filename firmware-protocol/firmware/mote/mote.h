/* The state and entry points of a mote's portable logic. firmware-protocol/README.md describes the protocol. */
#ifndef MOTE_H
#define MOTE_H

#include "hal.h"

#define BROADCAST 0xFFFFu

enum { FIRMWARE_MAJOR = 0, FIRMWARE_MINOR = 2 };
enum { HOP_LIMIT = 6, QUEUE_CAPACITY = 16, LINK_TABLE_SIZE = 512, DUPLICATE_CACHE_SIZE = 16, THRESHOLD_BIN_COUNT = 32 };
enum { ENERGY_SAMPLE_COUNT = 32, REQUEST_CACHE_SIZE = 16, MAX_COMMAND_BYTES = 12 + MF_PAYLOAD_BYTES };
enum { TAG_BITMAP_BYTES = 128, ANCHOR_BITMAP_BYTES = 32 };

/* An active message, with room for its IEEE 802.15.4 header, so that it is never copied to be framed. */
typedef struct {
    uint16_t queued_at; /* the low half of the time */
    uint8_t payload_length;
    uint8_t frame[MAX_FRAME_BYTES];
} packet;

typedef struct {
    packet queue[QUEUE_CAPACITY];
    packet *head, *tail;
    uint8_t count;
    uint8_t sequence, head_sequence; /* IEEE 802.15.4 sequence numbers: the last one allocated, and that of `head` */
    uint8_t busy_count, attempt_count;
    uint16_t destination;
    bool is_head_loaded, is_awaiting_ack, is_reserved;
    uint16_t reserved_at; /* the low half of the time */
    ticks deadline;       /* of the backoff, or of the acknowledgement */
    uint16_t last_sources[DUPLICATE_CACHE_SIZE];
    uint8_t last_sequences[DUPLICATE_CACHE_SIZE];
} mac_state;

typedef struct {
    bool is_synchronized;
    ticks offset;                  /* network time minus local time */
    int16_t skew, offset_fraction; /* in 1/256 tick; the skew is per superframe */
    ticks updated_at;
    int16_t error_sum;       /* of the corrections since the last estimate of the skew */
    uint16_t elapsed_frames; /* over which they accumulated */
    uint8_t estimate_count;
    mf_lease root; /* the value is the complement of the address of the mote whose clock is the reference */
} timesync_state;

/* The schedule in use. After a clock step or new settings, it follows them with a delay. */
typedef struct {
    ticks clock_lag; /* network time minus schedule time */
    uint16_t channels, dwell_frames;
    uint8_t channel;
    uint8_t hop_parity;
    ticks hop_end; /* in schedule time */
    bool is_switching;
    ticks switch_at;
    mf_lease hopping;
} schedule_state;

typedef struct {
    uint16_t address;
    uint8_t depth; /* that it advertises; MF_NO_ROUTE if there is no such neighbour */
    int16_t rssi_quarter_dbm;
} neighbour;

typedef struct {
    neighbour parent, backup;
    uint8_t depth, min_depth; /* the minimum is since the last complete search */
    uint8_t missed_ack_count;
    ticks first_missed_ack_at, expires_at;
} route_state;

typedef struct {
    bool is_active, is_answered;
    uint8_t step;
    ticks deadline; /* of the next search, or of this step */
    ticks backoff;
} search_state;

typedef struct {
    bool is_measurement_due, is_soliciting, is_reply_pending, is_reply_urgent;
    uint8_t announcement_count;
    uint16_t sequence;
    ticks measurement_at, keepalive_at, announce_at, reply_window_at, reply_at, backoff_end;
} beacon_state;

typedef struct {
    ticks slot_at; /* in schedule time */
    uint8_t slot_channel;
    bool is_scheduled, is_awaiting_sync, has_fresh_sync, needs_early_sync;
    uint8_t missed_sync_count;
    ticks reply_window_at, sync_at;
} tag_state;

/* An open-addressing hash table in parallel arrays, which a 16-bit processor indexes without multiplication. */
typedef struct {
    uint16_t senders[LINK_TABLE_SIZE];
    int16_t sums_dbm[LINK_TABLE_SIZE];
    uint8_t counts[LINK_TABLE_SIZE]; /* 0 marks a free cell */
    uint8_t channels[LINK_TABLE_SIZE];
    uint16_t cursor; /* of the scan that builds a report; LINK_TABLE_SIZE between reports */
    uint8_t threshold_level, next_threshold_level;
    uint16_t histogram[THRESHOLD_BIN_COUNT], tag_link_count;
    packet report;
    mf_compact_writer writer;
} link_state;

typedef struct {
    uint16_t boot, sequence;
    bool is_scheduled;
    ticks report_at; /* in schedule time */
    ticks status_at;
    uint8_t status_repeat_count;
} report_state;

typedef struct {
    mf_lease rate, congestion;
    uint8_t tag_bitmap[TAG_BITMAP_BYTES], anchor_bitmap[ANCHOR_BITMAP_BYTES];
    uint16_t tag_count, min_tag_address, max_tag_address, anchor_count; /* of the current census */
    uint16_t last_tag_count, last_anchor_count;
    uint16_t report_phase;               /* in 1/65,536 of the report period */
    uint16_t serial_bytes, beacon_count; /* of the current measurement interval */
    ticks contention_ticks;
    uint8_t serial_percent, contention_percent, slot_percent, last_percent;
    uint8_t second_count, settling_count, backlog_count;
    bool has_backlog; /* a report was dropped from the queue in this measurement interval */
} load_state;

typedef struct {
    uint16_t recent_requests[REQUEST_CACHE_SIZE];
    uint8_t recent_count, next_index;
    uint16_t request;
    uint8_t channel; /* 0 unless a request is being served */
    uint8_t sample_count;
    int8_t sorted_dbm[ENERGY_SAMPLE_COUNT];
    ticks start_at, sample_at;
} energy_state;

typedef struct {
    uint8_t frame[MAX_COMMAND_BYTES], length;
    bool is_escaped, has_gateway;
    ticks gateway_expires_at;
} serial_state;

typedef struct {
    ticks now, wake_at, second_at;
    uint16_t address;
    uint8_t role;
    uint8_t channel; /* that the radio is tuned to */
    mf_settings settings;
    uint16_t random, dropped_count;
    timesync_state timesync;
    schedule_state schedule;
    route_state route;
    search_state search;
    beacon_state beacon;
    tag_state tag;
    report_state report;
    load_state load;
    energy_state energy;
    serial_state serial;
    mac_state mac;
    link_state links;
} mote;

/* `m` must be all zeros. `entropy` should differ from one start to the next. */
void mote_start(mote *m, uint16_t address, uint8_t role, const mf_settings *settings, uint16_t entropy);

/* Handles input and expired timers. Call it again when a frame or byte arrives, and at the latest at the time that it
 * returns, which is at most half a second away. */
ticks mote_poll(mote *m);

#endif
