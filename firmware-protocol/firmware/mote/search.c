/* Network discovery. A mote solicits sync beacons on the channel where it expects the network, and then on each of
 * the 16 channels. Failed searches are repeated with exponential backoff. */
#include "modules.h"

#define MAX_BACKOFF (32 * SECOND)
enum { STEP_TICKS = 1152, SCHEDULED_STEP_COUNT = 3, STEP_COUNT = SCHEDULED_STEP_COUNT + MF_CHANNELS };

uint8_t search_get_channel(const mote *m) {
    uint8_t step = m->search.step;
    return step < SCHEDULED_STEP_COUNT ? m->schedule.channel
                                       : (uint8_t)(MF_FIRST_CHANNEL + step - SCHEDULED_STEP_COUNT);
}

static void start_step(mote *m, uint8_t step) {
    m->search.step = step;
    m->search.deadline = m->now + STEP_TICKS;
    m->beacon.is_soliciting = true;
}

void search_start(mote *m) {
    m->search.is_active = true;
    m->search.is_answered = m->tag.is_awaiting_sync = false;
    start_step(m, 0);
}

static void finish_search(mote *m) {
    search_state *search = &m->search;
    search->is_active = m->beacon.is_soliciting = m->tag.is_scheduled = false;
    m->timesync.is_synchronized = true; /* if only to itself */
    if (search->is_answered) {
        search->backoff = 0;
        search->deadline = m->now + SECOND;
        beacon_announce(m, 1);
        return;
    }
    m->route.min_depth = m->route.depth;
    search->backoff = search->backoff >= MAX_BACKOFF / 2 ? MAX_BACKOFF : 2 * search->backoff + SECOND / 2;
    search->deadline = m->now + search->backoff + draw_below(m, SECOND);
}

static bool needs_search(const mote *m) {
    if (is_sink(m)) return has_passed(m, m->route.expires_at); /* it has no neighbours */
    if (is_always_on(m)) return !has_route(m);
    return !m->timesync.is_synchronized || m->search.backoff;
}

void search_poll(mote *m) {
    search_state *search = &m->search;
    if (search->is_active) {
        bool is_complete = search->is_answered && m->timesync.is_synchronized;
        bool can_stop_early = is_complete && !is_always_on(m); /* an anchor collects further offers */
        if (can_stop_early) request_poll(m);
        else if (!is_due(m, search->deadline)) return;
        if (is_complete || search->step + 1 == STEP_COUNT) finish_search(m);
        else start_step(m, (uint8_t)(search->step + 1));
    } else if (!needs_search(m)) {
        search->backoff = 0;
        search->deadline = m->now;
    } else if (is_due(m, search->deadline)) {
        search_start(m);
    }
}
