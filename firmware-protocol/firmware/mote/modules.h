/* The interfaces between the modules of the portable logic. */
#ifndef MODULES_H
#define MODULES_H

#include "mote.h"

/* A superframe of 125 ms starts with the tags' beacon slots. All other traffic contends for the remainder. */
enum { SUPERFRAME_SHIFT = 12, SUPERFRAME_TICKS = 1 << SUPERFRAME_SHIFT, SUPERFRAMES_PER_SECOND = 8 };
enum { FIRST_SLOT_TICKS = 32, SLOT_TICKS = 44, SLOTS_PER_SUPERFRAME = 44, SLOT_MODULUS_COUNT = 8 };
enum {
    CONTENTION_START = FIRST_SLOT_TICKS + SLOTS_PER_SUPERFRAME * SLOT_TICKS,
    CONTENTION_END = SUPERFRAME_TICKS - 16
};
enum { CONTENTION_TICKS = CONTENTION_END - CONTENTION_START };

/* Upper bounds on the time to power the radio up and load a beacon, and to load a sync beacon. */
enum { RADIO_STARTUP_TICKS = 120, SYNC_LOAD_TICKS = 40 };

static inline bool has_passed(const mote *m, ticks time) { return (int32_t)(m->now - time) >= 0; }
static inline bool is_sink(const mote *m) { return m->role == MF_SINK || m->serial.has_gateway; }
static inline bool is_router(const mote *m) { return m->role != MF_TAG || is_sink(m); }
static inline bool is_always_on(const mote *m) { return is_router(m) || m->settings.tags_listen; }
static inline bool has_route(const mote *m) { return m->route.depth != MF_NO_ROUTE; }
static inline uint8_t get_depth(const mote *m) { return is_sink(m) ? 0 : m->route.depth; }
static inline uint8_t *get_payload(packet *p) { return p->frame + FRAME_HEADER_BYTES; }
static inline uint8_t get_type(const packet *p) { return p->frame[FRAME_HEADER_BYTES - 1]; }
static inline void set_type(packet *p, uint8_t type) { p->frame[FRAME_HEADER_BYTES - 1] = type; }
static inline void request_poll(mote *m) { m->wake_at = m->now; }

/* Whether the network has a sink with this firmware, which can follow channel hops and receive long frames. */
static inline bool has_native_sink(const mote *m) { return m->schedule.hopping.value; }

/* From the transmit command to the end of a frame: turnaround, 19 bytes of overhead, and 1.05 ticks for each byte. */
static inline uint16_t get_airtime(uint8_t payload_length) { return 27u + payload_length + (payload_length >> 4); }

/* mote.c */
bool is_due(mote *m, ticks time);
uint16_t draw_random(mote *m);
uint16_t draw_below(mote *m, uint16_t power_of_two);
ticks draw_next_time(mote *m, ticks interval);
void tune_radio(mote *m, uint8_t channel, bool enable_receiver);
void encode_packet(const mf_message *message, packet *p);
void handle_radio_packet(mote *m, packet *p, uint16_t source, bool is_unicast, const frame_metadata *metadata);
void handle_serial_message(mote *m, mf_message *message);

/* lease.c: values on which the whole network agrees, by maximum consensus with expiry */
bool lease_merge(mf_lease *lease, mf_lease offer);
bool lease_count_down(mf_lease *lease);

/* mac.c: IEEE 802.15.4 frames, the queue, backoff and retransmission */
void mac_start(mote *m);
void mac_enqueue(mote *m, const packet *p);
void mac_receive(mote *m);
void mac_poll(mote *m);
bool mac_is_reserved(mote *m);
bool mac_needs_radio(const mote *m);
bool mac_broadcast(mote *m, packet *p, ticks start, bool use_cca);

/* serial.c: TinyOS serial frames */
void serial_start(void);
void serial_send(mote *m, const packet *p);
void serial_receive(mote *m);

/* timesync.c: the network clock */
void timesync_update(mote *m);
void timesync_count_second(mote *m);
void timesync_handle_sync(mote *m, const mf_sync *sync, const frame_metadata *metadata);

/* schedule.c: settings, superframes and channel hopping */
uint16_t convert_to_superframes(uint16_t interval_ms);
uint8_t get_nth_channel(uint16_t channels, uint8_t index);
void schedule_restart(mote *m);
void schedule_change(mote *m);
void schedule_poll(mote *m);
void schedule_count_second(mote *m);
void schedule_handle_hopping(mote *m, mf_lease offer);
void schedule_handle_settings(mote *m, const mf_settings *settings, bool is_from_parent);
uint8_t schedule_get_channel(const mote *m, ticks schedule_time);
ticks schedule_find_contention(const mote *m, ticks earliest, uint16_t duration);
ticks schedule_find_reply_window(const mote *m);
ticks schedule_add_contention(const mote *m, uint16_t duration);
static inline ticks get_schedule_offset(const mote *m) { return m->timesync.offset - m->schedule.clock_lag; }

/* route.c: the collection tree */
void route_poll(mote *m);
void route_handle_offer(mote *m, uint16_t address, uint8_t depth, int8_t rssi_dbm);
void route_handle_ack(mote *m, uint16_t address, int8_t rssi_dbm);
void route_handle_missed_ack(mote *m, uint16_t address);
void route_invalidate(mote *m);
uint16_t route_select_next_hop(const mote *m, uint8_t attempt_count, bool is_own_message);

/* search.c: finding a network on an unknown channel */
void search_start(mote *m);
void search_poll(mote *m);
uint8_t search_get_channel(const mote *m);

/* beacon.c: routers' sync beacons, solicitations, and the reception of all beacons */
void beacon_poll(mote *m);
void beacon_announce(mote *m, uint8_t count);
void beacon_build_plain(mote *m, packet *p, bool is_solicitation, bool is_control);
void beacon_handle_plain(mote *m, const mf_beacon *beacon, uint16_t source, int8_t rssi_dbm);
void beacon_handle_sync(mote *m, const mf_sync *sync, uint16_t source, const frame_metadata *metadata);

/* tag.c: a tag's beacon slots and resynchronization */
void tag_poll(mote *m);
void tag_handle_sync(mote *m);
bool tag_needs_radio(const mote *m);

/* links.c: accumulates RSSI, and builds link reports */
void links_add(mote *m, uint16_t sender, int16_t rssi_dbm, bool is_tag);
void links_start_report(mote *m);
void links_poll(mote *m);

/* report.c: messages that are routed to a sink */
void report_schedule(mote *m, ticks period_start);
void report_poll(mote *m);
void report_originate(mote *m, packet *p);
void report_originate_message(mote *m, const mf_message *message);
void report_handle_packet(mote *m, packet *p);

/* load.c: rate and congestion control */
void load_count_sender(mote *m, uint16_t address, bool is_tag);
void load_count_packet(mote *m, const packet *p, bool is_unicast);
void load_count_second(mote *m);
void load_handle_sync(mote *m, const mf_sync *sync);
void load_send_report(mote *m);
uint16_t load_get_tag_superframes(const mote *m);
uint16_t load_get_link_quota(const mote *m, uint16_t link_count);
ticks load_get_anchor_interval(const mote *m);

/* energy.c: channel-energy requests */
void energy_poll(mote *m);
void energy_handle_request(mote *m, mf_message *message);
bool energy_is_sampling(const mote *m);

#endif
