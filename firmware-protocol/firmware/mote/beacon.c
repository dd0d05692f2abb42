/* Sync beacons, which routers send to be measured, to keep the network together, to announce a change and in reply to
 * a solicitation; and the reception of all beacons. */
#include "modules.h"

#define KEEPALIVE_INTERVAL (6 * SECOND)
enum { ANNOUNCEMENT_WINDOW_TICKS = 8192, BACKOFF_WINDOW_TICKS = 128, DEFERRAL_WINDOW_TICKS = 1024 };

/* A reply is delayed in proportion to the solicitation's path loss, so that the nearest router tends to be first. It
 * is suppressed by any overheard sync beacon; a tag that did not receive that one solicits again. */
enum { NEAR_DBM = -50, REPLY_TICKS_PER_DB = 8, REPLY_JITTER_TICKS = 256 };

void beacon_announce(mote *m, uint8_t count) {
    beacon_state *state = &m->beacon;
    if (!is_router(m)) return;
    if (!state->announcement_count) state->announce_at = m->now + draw_below(m, ANNOUNCEMENT_WINDOW_TICKS);
    if (count > state->announcement_count) state->announcement_count = count;
    request_poll(m);
}

void beacon_build_plain(mote *m, packet *p, bool is_solicitation, bool is_control) {
    mf_message message;
    mf_beacon *beacon = &message.body.beacon;
    message.type = MF_BEACON;
    beacon->role = m->role;
    beacon->sequence = m->beacon.sequence++;
    beacon->power_dbm = m->settings.power_dbm;
    beacon->channel = m->channel;
    beacon->asking = is_solicitation;
    beacon->extra = is_control;
    beacon->has_network = false;
    encode_packet(&message, p);
}

static void build_sync(const mote *m, packet *p, ticks start, bool is_control) {
    mf_message message;
    mf_sync *sync = &message.body.sync;
    message.type = MF_SYNC;
    sync->role = m->role;
    sync->is_solicitation = m->beacon.is_soliciting;
    sync->is_control = is_control;
    sync->channel = m->channel;
    sync->depth = get_depth(m);
    sync->clock = start + m->timesync.offset;
    sync->settings = m->settings;
    sync->root = m->timesync.root;
    sync->hopping = m->schedule.hopping;
    sync->rate = m->load.rate;
    sync->congestion = m->load.congestion;
    encode_packet(&message, p);
}

static void send_beacon(mote *m) {
    beacon_state *state = &m->beacon;
    bool is_measured = state->is_measurement_due && !m->search.is_active;
    packet p;
    ticks start = hal_now() + SYNC_LOAD_TICKS;
    if (is_router(m) && m->timesync.is_synchronized) build_sync(m, &p, start, !is_measured);
    else beacon_build_plain(m, &p, true, true);
    if (mac_is_reserved(m) || !mac_broadcast(m, &p, start, true)) {
        state->backoff_end = m->now + draw_below(m, BACKOFF_WINDOW_TICKS);
        return;
    }
    state->is_soliciting = false;
    if (has_passed(m, state->reply_at)) state->is_reply_pending = false;
    if (m->search.is_active) return;
    state->is_measurement_due = false;
    state->keepalive_at = draw_next_time(m, KEEPALIVE_INTERVAL);
    if (state->announcement_count && has_passed(m, state->announce_at)) {
        state->announcement_count--;
        state->announce_at = m->now + draw_below(m, ANNOUNCEMENT_WINDOW_TICKS);
    }
}

static bool is_sync_due(mote *m) {
    beacon_state *state = &m->beacon;
    if (state->is_reply_pending && is_due(m, state->reply_at)) return true;
    if (!is_router(m) || m->search.is_active || !m->timesync.is_synchronized) return false;
    if (has_passed(m, state->measurement_at)) {
        state->is_measurement_due = m->role != MF_TAG;
        state->measurement_at = draw_next_time(m, load_get_anchor_interval(m));
    }
    if (state->is_measurement_due || has_passed(m, state->keepalive_at)) return true;
    is_due(m, state->measurement_at);
    return state->announcement_count && is_due(m, state->announce_at);
}

void beacon_poll(mote *m) {
    beacon_state *state = &m->beacon;
    if (m->channel == RADIO_OFF || m->mac.is_awaiting_ack || energy_is_sampling(m)) return;
    if (!has_passed(m, state->backoff_end) && !is_due(m, state->backoff_end)) return;
    state->backoff_end = m->now; /* so that it never lags by half the clock's range */
    if (!state->is_soliciting && !is_sync_due(m)) return;
    request_poll(m);
    /* A searching mote does not know the superframes, and stays on a channel only briefly. */
    bool is_urgent = state->is_soliciting || (state->is_reply_pending && state->is_reply_urgent);
    ticks start = m->now + SYNC_LOAD_TICKS;
    ticks permitted_start = is_urgent ? start : schedule_find_contention(m, start, get_airtime(MF_SYNC_BYTES));
    if (permitted_start == start) send_beacon(m);
    else state->backoff_end = permitted_start + draw_below(m, DEFERRAL_WINDOW_TICKS);
}

static void schedule_reply(mote *m, int8_t rssi_dbm, bool is_urgent) {
    beacon_state *state = &m->beacon;
    if (!is_router(m) || !m->timesync.is_synchronized) return;
    ticks window_at = is_urgent ? m->now : schedule_find_reply_window(m);
    ticks reply_at = window_at + draw_below(m, REPLY_JITTER_TICKS);
    if (rssi_dbm < NEAR_DBM) reply_at += (uint16_t)(NEAR_DBM - rssi_dbm) * REPLY_TICKS_PER_DB;
    if (state->is_reply_pending && (int32_t)(reply_at - state->reply_at) >= 0) return;
    state->is_reply_pending = true;
    state->is_reply_urgent = is_urgent;
    state->reply_window_at = window_at;
    state->reply_at = reply_at;
    state->backoff_end = m->now;
    request_poll(m);
}

static void suppress_reply(mote *m, const mf_sync *sync) {
    beacon_state *state = &m->beacon;
    if (!state->is_reply_pending || sync->is_solicitation) return;
    if (!has_passed(m, state->reply_window_at)) return;
    if (state->is_reply_urgent && sync->depth > get_depth(m)) return; /* a searching anchor needs the best route */
    state->is_reply_pending = false;
}

static void measure_beacon(mote *m, uint16_t source, uint8_t role, int rssi_dbm) {
    bool is_tag = role == MF_TAG;
    if (m->role != MF_TAG || (m->settings.tags_listen && is_tag)) links_add(m, source, (int16_t)rssi_dbm, is_tag);
}

void beacon_handle_plain(mote *m, const mf_beacon *beacon, uint16_t source, int8_t rssi_dbm) {
    if (beacon->channel != m->channel) return; /* a strong signal leaks into other channels */
    if (beacon->asking) schedule_reply(m, rssi_dbm, beacon->extra);
    if (beacon->extra) return;
    load_count_sender(m, source, beacon->role == MF_TAG);
    measure_beacon(m, source, beacon->role, rssi_dbm - beacon->power_dbm);
}

void beacon_handle_sync(mote *m, const mf_sync *sync, uint16_t source, const frame_metadata *metadata) {
    if (sync->channel != m->channel) return;
    if (!is_always_on(m)) route_invalidate(m); /* a sleeping tag may have moved since its last sync */
    route_handle_offer(m, source, sync->depth, metadata->rssi_dbm);
    bool is_from_parent = has_route(m) ? m->route.parent.address == source : !is_router(m);
    schedule_handle_settings(m, &sync->settings, is_from_parent);
    schedule_handle_hopping(m, sync->hopping);
    load_handle_sync(m, sync);
    timesync_handle_sync(m, sync, metadata);
    if (m->role == MF_TAG && metadata->has_timestamp) tag_handle_sync(m);
    suppress_reply(m, sync);
    if (sync->is_solicitation) schedule_reply(m, metadata->rssi_dbm, true);
    load_count_sender(m, source, false);
    if (!sync->is_control) measure_beacon(m, source, sync->role, metadata->rssi_dbm - sync->settings.power_dbm);
}
