/* Active messages in IEEE 802.15.4 frames, as TinyOS sends them. Queued packets are sent in the contention periods, by
 * unslotted CSMA with acknowledgements and binary exponential backoff. */
#include "modules.h"

enum { DATA_FRAME = 0x41, ACK_FRAME = 0x02, ACK_REQUEST = 0x20, SHORT_ADDRESSES = 0x88, TINYOS_NETWORK = 0x3F };
enum { SEQUENCE_OFFSET = 2, PAN_OFFSET = 3, DESTINATION_OFFSET = 5, SOURCE_OFFSET = 7, NETWORK_OFFSET = 9 };
enum { ACK_BYTES = 3, ACK_TICKS = 20, ACK_TIMEOUT_TICKS = 40, MAX_ATTEMPTS = 7, MAX_FRAMES_PER_POLL = 4 };
enum {
    MIN_BACKOFF_TICKS = 12,
    BACKOFF_WINDOW_TICKS = 128,
    MAX_BACKOFF_DOUBLINGS = 4,
    TRANSMIT_LEAD_TICKS = CCA_SPACING_TICKS + 1
};

/* Virtual carrier sense. A sequence number with this flag announces another frame. The acknowledgement repeats it, and
 * so silences even those of the receiver's neighbours that cannot hear the sender. */
enum { MORE_FRAMES_FLAG = 0x80, RESERVATION_TICKS = 230 };

/* A link report that has waited this long is stale. Dropping it keeps an overload from sustaining itself. */
enum { MAX_REPORT_AGE_TICKS = 5 * SUPERFRAME_TICKS };

/* After this many busy channel assessments a frame is sent regardless, or a continuous emitter would silence the very
 * anchors that locate it. */
enum { MAX_BUSY_COUNT = 16, MAX_URGENT_BUSY_COUNT = 4 };

static uint16_t read_little_endian(const uint8_t *bytes) { return (uint16_t)(bytes[0] | (uint16_t)bytes[1] << 8); }

static void write_little_endian(uint8_t *bytes, uint16_t value) {
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

static packet *get_successor(mac_state *mac, packet *p) {
    return p == &mac->queue[QUEUE_CAPACITY - 1] ? mac->queue : p + 1;
}

static void back_off(mote *m, uint16_t window) {
    m->mac.deadline = schedule_add_contention(m, MIN_BACKOFF_TICKS + draw_below(m, window));
    request_poll(m);
}

static void back_off_exponentially(mote *m) {
    uint8_t doublings = (uint8_t)(m->mac.attempt_count + m->mac.busy_count / 2);
    back_off(
        m, (uint16_t)(BACKOFF_WINDOW_TICKS << (doublings < MAX_BACKOFF_DOUBLINGS ? doublings : MAX_BACKOFF_DOUBLINGS)));
}

static bool is_energy_message(const packet *p) {
    return get_type(p) == MF_SAMPLE_ENERGY || get_type(p) == MF_ENERGY_REPORT;
}

void mac_start(mote *m) {
    m->mac.head = m->mac.tail = m->mac.queue;
    m->mac.sequence = (uint8_t)draw_random(m);
}

static void start_packet(mote *m) {
    mac_state *mac = &m->mac;
    mac->attempt_count = mac->busy_count = 0;
    mac->is_head_loaded = false;
    mac->head_sequence = ++mac->sequence % MORE_FRAMES_FLAG;
    /* All neighbours receive an energy request at the same moment, and so need a wider window. */
    if (is_energy_message(mac->head)) back_off(m, 8 * BACKOFF_WINDOW_TICKS);
    else if (get_type(mac->head) != MF_COMPACT_REPORT) back_off(m, BACKOFF_WINDOW_TICKS);
    else mac->deadline = m->now; /* it has its own phase, and loading it takes longer than a backoff */
    request_poll(m);
}

void mac_enqueue(mote *m, const packet *p) {
    mac_state *mac = &m->mac;
    if (mac->count == QUEUE_CAPACITY) {
        m->dropped_count++;
        m->load.has_backlog = true;
        return;
    }
    *mac->tail = *p;
    mac->tail->queued_at = (uint16_t)m->now;
    mac->tail = get_successor(mac, mac->tail);
    if (!mac->count++) start_packet(m);
}

static void dequeue(mote *m) {
    m->mac.head = get_successor(&m->mac, m->mac.head);
    if (--m->mac.count) start_packet(m);
    else request_poll(m);
}

/* Returns whether a unicast frame repeats the previous one of its source, whose acknowledgement was lost. */
static bool is_retransmission(mac_state *mac, uint16_t source, uint8_t sequence) {
    uint16_t index = source % DUPLICATE_CACHE_SIZE;
    bool is_repeated = mac->last_sources[index] == source && mac->last_sequences[index] == sequence;
    mac->last_sources[index] = source;
    mac->last_sequences[index] = sequence;
    return is_repeated;
}

static void handle_ack(mote *m, uint8_t sequence, int8_t rssi_dbm) {
    mac_state *mac = &m->mac;
    mac->reserved_at = (uint16_t)m->now;
    mac->is_reserved = sequence & MORE_FRAMES_FLAG;
    if (mac->is_awaiting_ack && sequence % MORE_FRAMES_FLAG == mac->head_sequence) {
        mac->is_awaiting_ack = mac->is_reserved = false;
        route_handle_ack(m, mac->destination, rssi_dbm);
        dequeue(m);
    }
}

/* Returns whether another mote has reserved the channel. */
bool mac_is_reserved(mote *m) {
    if ((uint16_t)((uint16_t)m->now - m->mac.reserved_at) > RESERVATION_TICKS) m->mac.is_reserved = false;
    return m->mac.is_reserved;
}

static void handle_frame(mote *m, packet *p, uint8_t length, const frame_metadata *metadata) {
    mac_state *mac = &m->mac;
    const uint8_t *frame = p->frame;
    if (length == ACK_BYTES) {
        if (frame[0] == ACK_FRAME) handle_ack(m, frame[SEQUENCE_OFFSET], metadata->rssi_dbm);
        return;
    }
    if (length <= FRAME_HEADER_BYTES || (frame[0] & ~ACK_REQUEST) != DATA_FRAME || frame[1] != SHORT_ADDRESSES ||
        read_little_endian(frame + PAN_OFFSET) != PAN || frame[NETWORK_OFFSET] != TINYOS_NETWORK)
        return;
    uint16_t destination = read_little_endian(frame + DESTINATION_OFFSET);
    uint16_t source = read_little_endian(frame + SOURCE_OFFSET);
    bool is_unicast = destination != BROADCAST;
    if (is_unicast &&
        (destination != m->address || is_retransmission(mac, source, frame[SEQUENCE_OFFSET] % MORE_FRAMES_FLAG)))
        return;
    p->payload_length = (uint8_t)(length - FRAME_HEADER_BYTES);
    handle_radio_packet(m, p, source, is_unicast, metadata);
}

void mac_receive(mote *m) {
    packet p;
    frame_metadata metadata;
    for (int count = 0; count < MAX_FRAMES_PER_POLL; count++) {
        uint8_t length = hal_radio_receive(p.frame, &metadata);
        if (!length) return;
        handle_frame(m, &p, length, &metadata);
    }
}

static void load_frame(mote *m, packet *p, uint16_t destination, uint8_t sequence) {
    uint8_t *frame = p->frame;
    frame[0] = destination == BROADCAST ? DATA_FRAME : DATA_FRAME | ACK_REQUEST;
    frame[1] = SHORT_ADDRESSES;
    frame[SEQUENCE_OFFSET] = sequence;
    write_little_endian(frame + PAN_OFFSET, PAN);
    write_little_endian(frame + DESTINATION_OFFSET, destination);
    write_little_endian(frame + SOURCE_OFFSET, m->address);
    frame[NETWORK_OFFSET] = TINYOS_NETWORK;
    hal_radio_load(frame, (uint8_t)(FRAME_HEADER_BYTES + p->payload_length), m->settings.power_dbm);
}

/* Transmits `p` at the local time `start`, bypassing the queue. Returns whether it was sent. */
bool mac_broadcast(mote *m, packet *p, ticks start, bool use_cca) {
    m->mac.is_head_loaded = false;
    load_frame(m, p, BROADCAST, ++m->mac.sequence);
    bool is_sent = hal_radio_transmit(start, use_cca);
    m->now = hal_now();
    return is_sent;
}

static void load_head(mote *m) {
    mac_state *mac = &m->mac;
    bool is_own_message = get_payload(mac->head)[MF_HOPS_OFFSET] == 0;
    bool is_flooded = get_type(mac->head) == MF_SAMPLE_ENERGY;
    mac->destination = is_flooded ? BROADCAST : route_select_next_hop(m, mac->attempt_count, is_own_message);
    bool has_more_frames = mac->count > 1 || m->links.cursor < LINK_TABLE_SIZE;
    load_frame(m, mac->head, mac->destination, mac->head_sequence | (has_more_frames ? MORE_FRAMES_FLAG : 0));
    mac->is_head_loaded = true;
}

static void transmit_head(mote *m) {
    mac_state *mac = &m->mac;
    if (!mac->is_head_loaded) load_head(m);
    ticks start = hal_now() + TRANSMIT_LEAD_TICKS;
    ticks permitted_start = schedule_find_contention(m, start, get_airtime(mac->head->payload_length) + ACK_TICKS);
    if (permitted_start != start) {
        mac->deadline = permitted_start + draw_below(m, BACKOFF_WINDOW_TICKS);
        return;
    }
    if (mac_is_reserved(m)) {
        back_off(m, BACKOFF_WINDOW_TICKS);
        return;
    }
    uint8_t max_busy_count = is_energy_message(mac->head) ? MAX_URGENT_BUSY_COUNT : MAX_BUSY_COUNT;
    bool is_sent = hal_radio_transmit(start, mac->busy_count < max_busy_count);
    m->now = hal_now();
    if (!is_sent) {
        if (mac->busy_count < MAX_BUSY_COUNT) mac->busy_count++;
        back_off_exponentially(m);
    } else if (mac->destination == BROADCAST) {
        load_count_packet(m, mac->head, false);
        dequeue(m);
    } else {
        mac->is_awaiting_ack = true;
        mac->deadline = m->now + ACK_TIMEOUT_TICKS;
    }
}

static void handle_ack_timeout(mote *m) {
    mac_state *mac = &m->mac;
    mac->is_awaiting_ack = mac->is_head_loaded = false;
    mac->busy_count = 0;
    route_handle_missed_ack(m, mac->destination);
    if (++mac->attempt_count == MAX_ATTEMPTS) {
        m->dropped_count++;
        dequeue(m);
        return;
    }
    back_off_exponentially(m);
}

/* A sleeping tag powers its radio down during a long backoff. */
bool mac_needs_radio(const mote *m) {
    return m->mac.count && has_passed(m, m->mac.deadline - 2 * BACKOFF_WINDOW_TICKS);
}

static bool is_stale(const mote *m, const packet *p) {
    return get_type(p) == MF_COMPACT_REPORT && (uint16_t)((uint16_t)m->now - p->queued_at) > MAX_REPORT_AGE_TICKS;
}

void mac_poll(mote *m) {
    mac_state *mac = &m->mac;
    if (!mac->count) return;
    if (!mac->is_awaiting_ack && (m->search.is_active || energy_is_sampling(m))) {
        mac->deadline = m->now; /* the end of either causes a poll */
        return;
    }
    if (!is_due(m, mac->deadline)) return;
    if (mac->is_awaiting_ack) {
        mac_receive(m); /* the acknowledgement may have arrived during this poll */
        if (mac->is_awaiting_ack) handle_ack_timeout(m);
    } else if (is_stale(m, mac->head)) {
        m->dropped_count++;
        m->load.has_backlog |= !mac->attempt_count; /* otherwise the link may be at fault */
        dequeue(m);
    } else if (m->channel == m->schedule.channel) {
        transmit_head(m);
    }
}
