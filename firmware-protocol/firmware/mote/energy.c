/* Floods a request for channel energy, and serves it with the median of a series of RSSI samples. */
#include "modules.h"

enum { FLOOD_TICKS = 2 * SUPERFRAME_TICKS, SAMPLE_INTERVAL_TICKS = 64 };

/* Records `request`, and returns whether it is new. */
static bool register_request(energy_state *state, uint16_t request) {
    for (uint8_t index = 0; index < state->recent_count; index++)
        if (state->recent_requests[index] == request) return false;
    state->recent_requests[state->next_index++ % REQUEST_CACHE_SIZE] = request;
    if (state->recent_count < REQUEST_CACHE_SIZE) state->recent_count++;
    return true;
}

static bool is_addressed(const mote *m, const mf_sample_energy *request) {
    for (uint8_t index = 0; index < request->count; index++)
        if (request->anchors[index] == m->address) return true;
    return !request->count && m->role != MF_TAG;
}

void energy_handle_request(mote *m, mf_message *message) {
    energy_state *state = &m->energy;
    const mf_sample_energy *request = &message->body.sample_energy;
    if (!register_request(state, request->request)) return;
    if (message->hops < HOP_LIMIT) {
        packet p;
        message->hops++;
        encode_packet(message, &p);
        mac_enqueue(m, &p);
        if (is_sink(m)) mac_enqueue(m, &p); /* later hops have many senders, and the first has one */
    }
    if (!is_addressed(m, request)) return;
    if (state->channel) {
        m->dropped_count++;
        return;
    }
    state->request = request->request;
    state->channel = request->channel ? request->channel : get_nth_channel(m->settings.channels, 0);
    state->sample_count = 0;
    /* Sampling fills the next contention period after the flood, so that no tag's beacon is missed or measured. */
    state->start_at = schedule_find_contention(m, m->now + FLOOD_TICKS, CONTENTION_TICKS);
    state->sample_at = state->start_at;
}

bool energy_is_sampling(const mote *m) { return m->energy.channel && has_passed(m, m->energy.start_at); }

static void send_report(mote *m) {
    energy_state *state = &m->energy;
    const int8_t *middle = &state->sorted_dbm[ENERGY_SAMPLE_COUNT / 2];
    uint8_t median_level = mf_level((int16_t)(middle[-1] + middle[0]), 2);
    uint8_t peak_level = mf_level(state->sorted_dbm[ENERGY_SAMPLE_COUNT - 1], 1);
    mf_message message = {
        .type = MF_ENERGY_REPORT,
        .body.energy_report = {state->request, state->channel, ENERGY_SAMPLE_COUNT, median_level, peak_level},
    };
    state->channel = 0;
    report_originate_message(m, &message);
}

void energy_poll(mote *m) {
    energy_state *state = &m->energy;
    if (!state->channel || !is_due(m, state->sample_at) || m->channel != state->channel) return;
    state->sample_at += SAMPLE_INTERVAL_TICKS;
    int8_t sample_dbm = hal_radio_energy_dbm();
    uint8_t index = state->sample_count++;
    for (; index && state->sorted_dbm[index - 1] > sample_dbm; index--)
        state->sorted_dbm[index] = state->sorted_dbm[index - 1];
    state->sorted_dbm[index] = sample_dbm;
    if (state->sample_count == ENERGY_SAMPLE_COUNT) send_report(m);
}
