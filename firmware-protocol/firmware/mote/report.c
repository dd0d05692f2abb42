/* Originates and forwards the messages that are routed to a sink, and times link reports and statuses. */
#include "modules.h"

#define STATUS_INTERVAL (30 * SECOND)

/* The time to build the first packet of a report. */
enum { REPORT_LEAD_TICKS = 128 };

/* Each rate level adds STATUS_INTERVAL to a tag's interval, up to this multiple. */
enum { MAX_STATUS_FACTOR = 3 };

static void forward_packet(mote *m, packet *p, bool is_own_message) {
    /* A gateway may be reading the serial line without having sent a Hello. */
    if (is_sink(m) || is_own_message) serial_send(m, p);
    if (is_sink(m)) return;
    if (get_payload(p)[MF_HOPS_OFFSET] < HOP_LIMIT) mac_enqueue(m, p);
    else m->dropped_count++;
}

void report_originate(mote *m, packet *p) {
    mf_set_origin(get_payload(p), m->address, m->report.boot, m->report.sequence++);
    forward_packet(m, p, true);
}

void report_originate_message(mote *m, const mf_message *message) {
    packet p;
    encode_packet(message, &p);
    report_originate(m, &p);
}

void report_handle_packet(mote *m, packet *p) {
    uint8_t *payload = get_payload(p);
    if (mf_has_origin(payload, m->address, m->report.boot)) route_invalidate(m); /* a routing loop */
    if (payload[MF_HOPS_OFFSET] < HOP_LIMIT) payload[MF_HOPS_OFFSET]++;
    forward_packet(m, p, false);
}

/* Each mote reports at a fixed phase of the period, so that one report of each falls into each of the gateway's ticks.
 * `period_start` is in schedule time. */
void report_schedule(mote *m, ticks period_start) {
    uint32_t phase = (uint32_t)m->load.report_phase * m->schedule.dwell_frames;
    uint16_t contention_offset = (uint16_t)((uint16_t)phase / 32u); /* spans 97% of it */
    m->report.report_at =
        period_start + (phase >> 16 << SUPERFRAME_SHIFT) + CONTENTION_START - REPORT_LEAD_TICKS + contention_offset;
    m->report.is_scheduled = true;
}

static void send_status(mote *m) {
    mf_message message = {
        .type = MF_STATUS,
        .body.status = {m->role, get_depth(m), FIRMWARE_MAJOR, FIRMWARE_MINOR, hal_battery_mv(), m->dropped_count,
                        m->settings},
    };
    report_originate_message(m, &message);
    if (is_router(m) && !has_native_sink(m)) load_send_report(m);
}

void report_poll(mote *m) {
    report_state *state = &m->report;
    if (state->is_scheduled && is_due(m, state->report_at - get_schedule_offset(m))) {
        state->is_scheduled = false;
        if (m->links.cursor == LINK_TABLE_SIZE) links_start_report(m);
    }
    /* A sleeping tag waits for its next sync beacon, whose sender is then in range. */
    bool has_next_hop = is_always_on(m) || m->search.backoff || m->tag.has_fresh_sync;
    m->tag.has_fresh_sync = false;
    if (has_passed(m, state->status_at) && has_next_hop && !m->search.is_active) {
        ticks interval = STATUS_INTERVAL;
        if (m->role == MF_TAG)
            interval *= m->load.rate.value < MAX_STATUS_FACTOR ? m->load.rate.value + 1u : MAX_STATUS_FACTOR;
        if (state->status_repeat_count) {
            state->status_repeat_count--;
            interval = STATUS_INTERVAL / 2;
        }
        state->status_at = draw_next_time(m, interval);
        send_status(m);
    }
}
