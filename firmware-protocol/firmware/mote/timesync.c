/* Network time, by flooding from an elected root with skew compensation (as in FTSP).
 *
 *     network time = local time + offset,    d(offset)/dt = skew
 *
 * Each accepted sync beacon corrects the offset, and the mean correction over a longer baseline corrects the skew. When
 * the root's lease expires, every router claims it and the lowest address wins. Of two groups whose clocks differ by
 * more than MAX_ERROR_TICKS, the one that is ahead wins, so that a mote that has just started does not step the rest.
 */
#include "modules.h"

enum { MAX_ERROR_TICKS = 64, ROOT_LEASE_S = 90, FRACTIONS_PER_TICK = 256 };
enum { MAX_SKEW = 200 };                                       /* 190 ppm */
enum { MIN_BASELINE_FRAMES = 24, MAX_BASELINE_DOUBLINGS = 2 }; /* 3 s, then 6 s, then 12 s */

void timesync_update(mote *m) {
    timesync_state *state = &m->timesync;
    while (has_passed(m, state->updated_at + SUPERFRAME_TICKS)) {
        state->updated_at += SUPERFRAME_TICKS;
        if (state->elapsed_frames < UINT16_MAX) state->elapsed_frames++;
        state->offset_fraction = (int16_t)(state->offset_fraction + state->skew);
        if (state->offset_fraction >= FRACTIONS_PER_TICK / 2) {
            state->offset_fraction -= FRACTIONS_PER_TICK;
            state->offset++;
        } else if (state->offset_fraction < -FRACTIONS_PER_TICK / 2) {
            state->offset_fraction += FRACTIONS_PER_TICK;
            state->offset--;
        }
    }
}

void timesync_count_second(mote *m) {
    timesync_state *state = &m->timesync;
    if (!is_router(m) || !state->is_synchronized) return;
    uint16_t own_priority = (uint16_t)~m->address;
    if (lease_count_down(&state->root) || state->root.value == own_priority)
        state->root = (mf_lease){own_priority, ROOT_LEASE_S};
}

static void restart_baseline(timesync_state *state) {
    state->error_sum = 0;
    state->elapsed_frames = 0;
}

static void update_skew(timesync_state *state, int16_t error) {
    state->error_sum = (int16_t)(state->error_sum + error);
    uint16_t magnitude = (uint16_t)(state->error_sum < 0 ? -state->error_sum : state->error_sum);
    if (magnitude > 2 * MAX_ERROR_TICKS) { /* not explained by any crystal */
        restart_baseline(state);
        return;
    }
    if (state->elapsed_frames < (uint16_t)(MIN_BASELINE_FRAMES << state->estimate_count)) return;
    int16_t step = (int16_t)((uint16_t)(magnitude * FRACTIONS_PER_TICK) / state->elapsed_frames);
    if (state->estimate_count < MAX_BASELINE_DOUBLINGS) state->estimate_count++;
    else step = (int16_t)(step >> 1); /* from then on, average out timestamp noise */
    int skew = state->skew + (state->error_sum < 0 ? -step : step);
    if (skew >= -MAX_SKEW && skew <= MAX_SKEW) state->skew = (int16_t)skew;
    restart_baseline(state);
}

static void step_clock(mote *m, const mf_sync *sync, int32_t error) {
    timesync_state *state = &m->timesync;
    state->offset += (ticks)error;
    state->root = sync->root;
    state->estimate_count = 0;
    restart_baseline(state);
    m->schedule.clock_lag += (ticks)error;
    schedule_change(m);
    state->is_synchronized = true;
}

void timesync_handle_sync(mote *m, const mf_sync *sync, const frame_metadata *metadata) {
    timesync_state *state = &m->timesync;
    if (!metadata->has_timestamp) return;
    timesync_update(m);
    int32_t error = (int32_t)(sync->clock + get_airtime(MF_SYNC_BYTES) - (metadata->end_time + state->offset));
    if (state->is_synchronized && error >= -MAX_ERROR_TICKS && error <= MAX_ERROR_TICKS) {
        if (is_router(m) && !lease_merge(&state->root, sync->root)) return;
        state->offset += (ticks)error;
        update_skew(state, (int16_t)error);
    } else if (!state->is_synchronized || error > 0 || !is_router(m)) {
        step_clock(m, sync, error);
    } else {
        beacon_announce(m, 1); /* so that the sender steps forward */
    }
}
