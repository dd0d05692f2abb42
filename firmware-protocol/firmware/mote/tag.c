/* A tag's beacons, by time division without negotiation, and its periodic resynchronization.
 *
 * A round of k superframes has 44 k slots, and in round r a tag sends in slot
 *
 *     address mod (44 k - r mod 8)
 *
 * Consecutive addresses never collide, and since the modulus varies, no other two collide in every round. */
#include "modules.h"

#define MIN_SYNC_INTERVAL (5 * SECOND)
#define MAX_SYNC_INTERVAL (13 * SECOND)
enum { REPLY_WINDOW_TICKS = 1000, MAX_MISSED_SYNCS = 4 };

static ticks compute_slot_time(const mote *m, uint32_t round, uint16_t round_frames) {
    uint16_t modulus = (uint16_t)(SLOTS_PER_SUPERFRAME * round_frames - (uint16_t)round % SLOT_MODULUS_COUNT);
    uint16_t slot = m->address % modulus;
    uint32_t superframe = round * round_frames + slot / SLOTS_PER_SUPERFRAME;
    return (superframe << SUPERFRAME_SHIFT) + (uint16_t)(FIRST_SLOT_TICKS + slot % SLOTS_PER_SUPERFRAME * SLOT_TICKS);
}

/* Finds the tag's first slot after the schedule time `earliest`. */
static void schedule_slot(mote *m, ticks earliest) {
    tag_state *tag = &m->tag;
    uint16_t round_frames = load_get_tag_superframes(m);
    uint32_t round = (earliest >> SUPERFRAME_SHIFT) / round_frames;
    tag->slot_at = compute_slot_time(m, round, round_frames);
    if ((int32_t)(tag->slot_at - earliest) <= 0) tag->slot_at = compute_slot_time(m, round + 1, round_frames);
    tag->slot_channel = schedule_get_channel(m, tag->slot_at);
    tag->is_scheduled = true;
}

static void send_beacon(mote *m, ticks start) {
    tag_state *tag = &m->tag;
    bool is_connected = !m->search.backoff;
    bool needs_sync = !is_always_on(m) && is_connected && !tag->is_awaiting_sync && has_passed(m, tag->sync_at);
    packet p;
    tune_radio(m, tag->slot_channel, is_always_on(m));
    hal_leds(has_route(m) ? LED_GREEN : LED_RED);
    beacon_build_plain(m, &p, needs_sync, false);
    bool is_sent = mac_broadcast(m, &p, start, false);
    if (!is_always_on(m)) tune_radio(m, RADIO_OFF, false);
    if (!is_sent) m->dropped_count++;
    if (!is_sent || !needs_sync) return;
    tag->is_awaiting_sync = true;
    tag->reply_window_at = schedule_find_reply_window(m);
}

void tag_handle_sync(mote *m) {
    tag_state *tag = &m->tag;
    tag->is_awaiting_sync = false;
    tag->has_fresh_sync = true;
    tag->missed_sync_count = 0;
    if (!m->search.is_active) m->search.backoff = 0;
    /* Until the skew has been estimated, the clock drifts out of its slot sooner. New settings are confirmed at the
     * next sync. */
    ticks interval = m->timesync.estimate_count && !tag->needs_early_sync ? MAX_SYNC_INTERVAL : MIN_SYNC_INTERVAL;
    tag->needs_early_sync = false;
    tag->sync_at = draw_next_time(m, interval);
}

bool tag_needs_radio(const mote *m) {
    return m->tag.is_awaiting_sync && has_passed(m, m->tag.reply_window_at - RADIO_STARTUP_TICKS / 2);
}

static void poll_reply_window(mote *m) {
    tag_state *tag = &m->tag;
    if (!tag_needs_radio(m)) is_due(m, tag->reply_window_at - RADIO_STARTUP_TICKS / 2);
    if (!is_due(m, tag->reply_window_at + REPLY_WINDOW_TICKS)) return;
    tag->is_awaiting_sync = false;
    if (++tag->missed_sync_count < MAX_MISSED_SYNCS) return;
    tag->missed_sync_count = 0;
    route_invalidate(m);
    search_start(m);
}

void tag_poll(mote *m) {
    tag_state *tag = &m->tag;
    if (m->search.is_active || !m->timesync.is_synchronized) return;
    if (tag->is_awaiting_sync) poll_reply_window(m);
    if (has_passed(m, tag->sync_at)) tag->sync_at = m->now; /* so that it never lags by half the clock's range */
    ticks offset = get_schedule_offset(m);
    uint16_t lead = is_always_on(m) ? RADIO_STARTUP_TICKS / 2 : RADIO_STARTUP_TICKS;
    if (!tag->is_scheduled) schedule_slot(m, m->now + offset + 2 * RADIO_STARTUP_TICKS);
    if (m->search.is_active || !is_due(m, tag->slot_at - offset - lead)) return;
    if (!m->mac.is_awaiting_ack && !energy_is_sampling(m)) send_beacon(m, tag->slot_at - offset);
    tag->is_scheduled = false;
}
