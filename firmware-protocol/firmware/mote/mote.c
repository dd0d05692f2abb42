/* The event loop: dispatches messages and timers to the modules, and decides the radio's channel and power state. */
#include "modules.h"

#define GATEWAY_TIMEOUT (16 * SECOND)
#define GOLDEN_RATIO_MULTIPLIER 40503u /* spreads consecutive addresses evenly over 16 bits */
#define MAX_SLEEP (SECOND / 2)

/* Returns whether `time` has passed, and makes sure that the mote is polled again by then. A timer that has expired
 * causes one more poll at once, in which its next deadline is registered. */
bool is_due(mote *m, ticks time) {
    if (has_passed(m, time)) {
        request_poll(m);
        return true;
    }
    if ((int32_t)(time - m->wake_at) < 0) m->wake_at = time;
    return false;
}

/* A 16-bit xorshift generator. */
uint16_t draw_random(mote *m) {
    m->random ^= (uint16_t)(m->random << 7);
    m->random ^= m->random >> 9;
    m->random ^= (uint16_t)(m->random << 8);
    return m->random;
}

uint16_t draw_below(mote *m, uint16_t power_of_two) { return draw_random(m) & (uint16_t)(power_of_two - 1); }

/* Returns a random time from 3/4 to 5/4 of `interval` away. */
ticks draw_next_time(mote *m, ticks interval) {
    return m->now + interval - interval / 4 + (interval >> 9) * draw_below(m, 256);
}

void tune_radio(mote *m, uint8_t channel, bool enable_receiver) {
    if (channel == m->channel) return;
    hal_radio_tune(channel, enable_receiver);
    m->channel = channel;
    m->mac.is_head_loaded = false;
    m->now = hal_now();
}

void encode_packet(const mf_message *message, packet *p) {
    p->payload_length = mf_encode(message, get_payload(p));
    set_type(p, message->type);
}

void mote_start(mote *m, uint16_t address, uint8_t role, const mf_settings *settings, uint16_t entropy) {
    m->address = address;
    m->role = role;
    m->settings = *settings;
    m->now = m->wake_at = m->second_at = m->timesync.updated_at = hal_now();
    m->random = (uint16_t)(entropy ^ address * GOLDEN_RATIO_MULTIPLIER);
    if (!m->random) m->random = 1;
    m->route.depth = m->route.min_depth = m->route.backup.depth = MF_NO_ROUTE;
    m->route.expires_at = m->beacon.backoff_end = m->tag.sync_at = m->now;
    m->search.deadline = m->now + draw_below(m, SECOND / 2);
    m->beacon.measurement_at = m->beacon.keepalive_at = m->now + draw_below(m, SECOND);
    m->report.boot = draw_random(m);
    m->report.status_at = draw_next_time(m, role == MF_TAG ? 8 * SECOND : 3 * SECOND);
    m->load.report_phase = (uint16_t)(address * GOLDEN_RATIO_MULTIPLIER); /* until the first census */
    m->links.cursor = LINK_TABLE_SIZE;
    m->links.next_threshold_level = MF_NO_THRESHOLD;
    mac_start(m);
    serial_start();
    schedule_restart(m);
}

static void handle_command(mote *m, mf_message *message) {
    if (message->type == MF_SAMPLE_ENERGY && is_router(m)) energy_handle_request(m, message);
    if (message->type == MF_CONFIGURE) schedule_handle_settings(m, &message->body.configure, false);
}

void handle_radio_packet(mote *m, packet *p, uint16_t source, bool is_unicast, const frame_metadata *metadata) {
    load_count_packet(m, p, is_unicast);
    if (mf_is_routed(get_type(p), get_payload(p), p->payload_length)) {
        if (is_unicast || is_sink(m)) report_handle_packet(m, p);
        return;
    }
    mf_message message;
    if (source == m->address || !mf_decode(get_type(p), get_payload(p), p->payload_length, &message)) return;
    if (message.type == MF_BEACON) {
        beacon_handle_plain(m, &message.body.beacon, source, metadata->rssi_dbm);
        return;
    }
    request_poll(m);
    if (message.type == MF_SYNC) beacon_handle_sync(m, &message.body.sync, source, metadata);
    /* Only a stock BaseStation transmits a Hello. It acknowledges nothing, so its address is BROADCAST. */
    if (message.type == MF_HELLO && !has_native_sink(m)) route_handle_offer(m, BROADCAST, 0, metadata->rssi_dbm);
    handle_command(m, &message);
}

void handle_serial_message(mote *m, mf_message *message) {
    request_poll(m);
    if (message->type == MF_HELLO) {
        if (!is_sink(m)) beacon_announce(m, 2);
        m->serial.has_gateway = true;
        m->serial.gateway_expires_at = m->now + GATEWAY_TIMEOUT;
        m->report.status_at = m->now;
    }
    handle_command(m, message);
}

static void count_second(mote *m) {
    m->second_at += SECOND;
    if (m->serial.has_gateway && has_passed(m, m->serial.gateway_expires_at)) {
        m->serial.has_gateway = false;
        beacon_announce(m, 2);
    }
    timesync_count_second(m);
    schedule_count_second(m);
    if (is_always_on(m)) load_count_second(m);
}

static uint8_t select_channel(const mote *m) {
    if (m->mac.is_awaiting_ack) return m->channel;
    if (energy_is_sampling(m)) return m->energy.channel;
    if (m->search.is_active) return search_get_channel(m);
    return is_always_on(m) || tag_needs_radio(m) || mac_needs_radio(m) ? m->schedule.channel : RADIO_OFF;
}

static uint8_t select_leds(const mote *m) {
    if (m->channel == RADIO_OFF) return 0;
    bool is_flashing = !is_always_on(m) || (m->now + m->timesync.offset) % SECOND < SUPERFRAME_TICKS;
    uint8_t route_led = is_flashing ? LED_GREEN : 0;
    if (get_depth(m) == MF_NO_ROUTE) route_led = LED_RED;
    return (uint8_t)(route_led | (is_sink(m) ? LED_BLUE : 0));
}

static void poll_timers(mote *m) {
    m->wake_at = m->now + MAX_SLEEP;
    timesync_update(m);
    if (m->role == MF_TAG) tag_poll(m);               /* first, since nothing may delay a beacon past its slot */
    if (has_passed(m, m->second_at)) count_second(m); /* needs no timer of its own, given MAX_SLEEP */
    schedule_poll(m);
    route_poll(m);
    search_poll(m);
    report_poll(m);
    links_poll(m);
    tune_radio(m, select_channel(m), true);
    energy_poll(m);
    beacon_poll(m);
    mac_poll(m);
    hal_leds(select_leds(m));
    if (is_always_on(m)) is_due(m, m->now + SUPERFRAME_TICKS); /* to flash the LED */
}

ticks mote_poll(mote *m) {
    m->now = hal_now();
    serial_receive(m);
    if (m->channel != RADIO_OFF) mac_receive(m);
    if (has_passed(m, m->wake_at)) poll_timers(m); /* most wake-ups are for a tag's beacon, and skip this */
    return m->wake_at;
}
