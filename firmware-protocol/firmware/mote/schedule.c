/* The settings, and the superframes and channel hops that follow from them and from network time.
 *
 * The network hops only while it has a sink with this firmware. Otherwise it stays on the highest of its channels,
 * where a stock BaseStation can receive it. */
#include "modules.h"

#define SWITCH_DELAY (3 * SECOND / 2)
#define HASH_MULTIPLIER 0x9E3779B1u
enum { SWITCH_ANNOUNCEMENT_COUNT = 4, HOPPING_LEASE_S = 120, SUPERFRAME_MS = 125 };

uint16_t convert_to_superframes(uint16_t interval_ms) {
    return (uint16_t)((interval_ms + SUPERFRAME_MS / 2u) / SUPERFRAME_MS);
}

uint8_t get_nth_channel(uint16_t channels, uint8_t index) {
    uint8_t channel = MF_FIRST_CHANNEL;
    for (; !(channels & 1) || index--; channels >>= 1) channel++;
    return channel;
}

static uint8_t count_channels(uint16_t channels) {
    uint8_t count = 1;
    for (channels &= channels - 1u; channels; channels &= channels - 1u) count++;
    return count;
}

/* Each cycle visits every channel once. Its first channel is pseudorandom, so that unsynchronized groups meet. */
static uint8_t compute_channel(uint16_t channels, uint32_t hop_index) {
    uint8_t count = count_channels(channels);
    uint32_t hash = hop_index / count * HASH_MULTIPLIER;
    hash = (hash ^ hash >> 16) * HASH_MULTIPLIER;
    return get_nth_channel(channels, (uint8_t)((hop_index + (hash >> 16)) % count));
}

/* `schedule_time` must not precede the current hop. */
uint8_t schedule_get_channel(const mote *m, ticks schedule_time) {
    const schedule_state *state = &m->schedule;
    if ((int32_t)(schedule_time - state->hop_end) < 0) return state->channel;
    return compute_channel(state->channels, (schedule_time >> SUPERFRAME_SHIFT) / state->dwell_frames);
}

static void start_hop(mote *m) {
    schedule_state *state = &m->schedule;
    uint32_t hop_index = ((m->now + get_schedule_offset(m)) >> SUPERFRAME_SHIFT) / state->dwell_frames;
    ticks start = hop_index * state->dwell_frames << SUPERFRAME_SHIFT;
    uint8_t channel = compute_channel(state->channels, hop_index);
    state->hop_parity ^= channel != state->channel;
    state->channel = channel;
    state->hop_end = start + ((ticks)state->dwell_frames << SUPERFRAME_SHIFT);
    if (state->hop_end < start) state->hop_end = 0; /* the last hop before the clock wraps is shorter */
    if (is_always_on(m)) report_schedule(m, start);
}

void schedule_restart(mote *m) {
    schedule_state *state = &m->schedule;
    state->is_switching = false;
    state->clock_lag = 0;
    state->channels = m->settings.channels;
    if (!has_native_sink(m))
        while (state->channels & (state->channels - 1u)) state->channels &= state->channels - 1u;
    state->dwell_frames = convert_to_superframes(m->settings.report_ms);
    m->tag.is_scheduled = m->report.is_scheduled = false;
    request_poll(m);
    start_hop(m);
}

/* A router announces a change on the old schedule before it switches, so that its neighbours follow. */
void schedule_change(mote *m) {
    if (!is_router(m) || !m->timesync.is_synchronized) {
        schedule_restart(m);
        return;
    }
    m->schedule.is_switching = true;
    m->schedule.switch_at = m->now + SWITCH_DELAY;
    beacon_announce(m, SWITCH_ANNOUNCEMENT_COUNT);
}

void schedule_poll(mote *m) {
    schedule_state *state = &m->schedule;
    if (state->is_switching && is_due(m, state->switch_at)) schedule_restart(m);
    ticks hop_end = state->hop_end - get_schedule_offset(m);
    if (m->channel == RADIO_OFF ? has_passed(m, hop_end) : is_due(m, hop_end)) start_hop(m);
}

/* Returns the first local time from `earliest` on at which `duration` fits into a contention period. */
ticks schedule_find_contention(const mote *m, ticks earliest, uint16_t duration) {
    uint16_t phase = (uint16_t)(earliest + get_schedule_offset(m)) % SUPERFRAME_TICKS;
    if (phase < CONTENTION_START) return earliest + (uint16_t)(CONTENTION_START - phase);
    if (phase + duration > CONTENTION_END) return earliest + (uint16_t)(SUPERFRAME_TICKS + CONTENTION_START - phase);
    return earliest;
}

/* Returns the local time at which solicitations that are sent now are answered: the start of the next contention period
 * in the first superframe of a second. One reply then serves many tags. */
ticks schedule_find_reply_window(const mote *m) {
    uint16_t phase = (uint16_t)(m->now + get_schedule_offset(m) - CONTENTION_START) % SECOND;
    return m->now + SECOND - phase;
}

/* Returns the local time by which `duration` more of the contention periods will have passed. A backoff that ran on
 * through the beacon slots would make all waiting motes contend at the start of the next period. */
ticks schedule_add_contention(const mote *m, uint16_t duration) {
    ticks start = schedule_find_contention(m, m->now, 0);
    uint16_t phase = (uint16_t)(start + get_schedule_offset(m)) % SUPERFRAME_TICKS;
    return start + duration + (phase + duration > CONTENTION_END ? SUPERFRAME_TICKS - CONTENTION_TICKS : 0);
}

static void set_hopping(mote *m, mf_lease lease) {
    bool has_changed = lease.value != m->schedule.hopping.value;
    m->schedule.hopping = lease;
    if (has_changed) schedule_change(m);
}

void schedule_count_second(mote *m) {
    if (is_sink(m)) set_hopping(m, (mf_lease){1, HOPPING_LEASE_S});
    else if (is_router(m) && lease_count_down(&m->schedule.hopping)) set_hopping(m, (mf_lease){0, 0});
}

void schedule_handle_hopping(mote *m, mf_lease offer) {
    mf_lease lease = m->schedule.hopping;
    if (!is_router(m)) set_hopping(m, offer);
    else if (lease_merge(&lease, offer)) set_hopping(m, lease);
}

static bool are_equal(const mf_settings *a, const mf_settings *b) {
    return a->channels == b->channels && a->tag_ms == b->tag_ms && a->anchor_ms == b->anchor_ms &&
           a->report_ms == b->report_ms && a->power_dbm == b->power_dbm && a->tags_listen == b->tags_listen;
}

/* Adopts `settings` if their epoch is later, or if it is equal and they are the parent's. */
void schedule_handle_settings(mote *m, const mf_settings *settings, bool is_from_parent) {
    int16_t epoch_lead = (int16_t)(settings->epoch - m->settings.epoch);
    if (epoch_lead < 0 || (epoch_lead == 0 && (!is_from_parent || are_equal(settings, &m->settings)))) return;
    m->settings = *settings;
    if (epoch_lead) { /* ties can recur, and would wear the flash out */
        uint8_t bytes[MF_SETTINGS_BYTES];
        mf_encode_settings(settings, bytes);
        hal_save_settings(bytes);
    }
    m->beacon.measurement_at = m->now + draw_below(m, SECOND);
    m->report.status_at = is_always_on(m) ? draw_next_time(m, 3 * SWITCH_DELAY) : m->now + 2 * SWITCH_DELAY;
    m->tag.needs_early_sync = true;
    m->report.status_repeat_count = 1; /* `motefix configure` is waiting for it */
    schedule_change(m);
}
