#include "motefix_codec.h"

enum {
    HEADER_BYTES = 8,
    LINK_BYTES = 4,
    SHORT_BEACON_BYTES = 6,
    LONG_BEACON_BYTES = 23,
    ENERGY_BYTES = 14,
    STATUS_BYTES = 28,
    REQUEST_BYTES = 5,
    LOAD_BYTES = 16,
    COMPACT_HEADER_BYTES = 10,
    MAX_SENDER_DELTA = 15,
    MAX_COMPACT_BEACONS = 4,
    JUMP_FLAG = 0x80,
    ROLE_BITS = 0x03,
    EXTRA = 0x40,
    ASKING = 0x80,
    TOP_DBM = 20
};

static void put16(uint8_t *at, uint16_t value) {
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static uint16_t get16(const uint8_t *at) { return (uint16_t)((uint16_t)at[0] << 8 | at[1]); }

static mf_bool is_channel(uint8_t channel) {
    return channel >= MF_FIRST_CHANNEL && channel < MF_FIRST_CHANNEL + MF_CHANNELS;
}

static mf_bool is_interval(uint16_t ms) { return ms >= 100 && ms <= 60000u; }

static uint8_t get_version(uint8_t type) { return type >= MF_SYNC ? 2 : 1; }

uint8_t mf_level(int16_t sum_dbm, uint8_t count) {
    int below = 2 * (TOP_DBM * count - sum_dbm);
    unsigned level = below < 0 ? 0 : (unsigned)below + count / 2u;
    for (; count && !(count & 1); count >>= 1) level >>= 1; /* division is slow on a mote */
    if (count > 1) level /= count;
    return level > 255 ? 255 : (uint8_t)level;
}

uint8_t mf_pa_level(int8_t power_dbm) {
    static const int8_t powers[] = {-25, -15, -10, -7, -5, -3, -1, 0};
    unsigned i;
    for (i = 0; i < sizeof powers; i++)
        if (powers[i] == power_dbm) return (uint8_t)(4 * i + 3);
    return 0;
}

void mf_encode_settings(const mf_settings *settings, uint8_t *bytes) {
    put16(bytes, settings->epoch);
    put16(bytes + 2, settings->channels);
    put16(bytes + 4, settings->tag_ms);
    put16(bytes + 6, settings->anchor_ms);
    put16(bytes + 8, settings->report_ms);
    bytes[10] = (uint8_t)settings->power_dbm;
    bytes[11] = settings->tags_listen;
}

mf_bool mf_decode_settings(const uint8_t *bytes, mf_settings *settings) {
    settings->epoch = get16(bytes);
    settings->channels = get16(bytes + 2);
    settings->tag_ms = get16(bytes + 4);
    settings->anchor_ms = get16(bytes + 6);
    settings->report_ms = get16(bytes + 8);
    settings->power_dbm = (int8_t)bytes[10];
    settings->tags_listen = bytes[11] & 1;
    return settings->channels && mf_pa_level(settings->power_dbm) && is_interval(settings->tag_ms) &&
           is_interval(settings->anchor_ms) && is_interval(settings->report_ms);
}

static uint8_t encode_beacon(const mf_beacon *beacon, uint8_t *payload) {
    payload[1] = (uint8_t)(beacon->role | (beacon->asking ? ASKING : 0) | (beacon->extra ? EXTRA : 0));
    put16(payload + 2, beacon->sequence);
    payload[4] = (uint8_t)beacon->power_dbm;
    payload[5] = beacon->channel;
    if (!beacon->has_network) return SHORT_BEACON_BYTES;
    payload[6] = beacon->depth;
    put16(payload + 7, (uint16_t)(beacon->clock >> 16));
    put16(payload + 9, (uint16_t)beacon->clock);
    mf_encode_settings(&beacon->settings, payload + 11);
    return LONG_BEACON_BYTES;
}

static mf_bool decode_beacon(const uint8_t *payload, uint8_t length, mf_beacon *beacon) {
    beacon->has_network = length == LONG_BEACON_BYTES;
    if (!beacon->has_network && length != SHORT_BEACON_BYTES) return 0;
    beacon->role = payload[1] & ROLE_BITS;
    beacon->asking = (payload[1] & ASKING) != 0;
    beacon->extra = (payload[1] & EXTRA) != 0;
    beacon->sequence = get16(payload + 2);
    beacon->power_dbm = (int8_t)payload[4];
    beacon->channel = payload[5];
    if (beacon->has_network) {
        beacon->depth = payload[6];
        beacon->clock = (uint32_t)get16(payload + 7) << 16 | get16(payload + 9);
        if (!mf_decode_settings(payload + 11, &beacon->settings)) return 0;
    }
    return beacon->role <= MF_SINK && is_channel(beacon->channel);
}

static uint8_t encode_links(const mf_link_report *report, uint8_t *payload) {
    uint8_t length = HEADER_BYTES;
    const mf_link *link;
    for (link = report->links; link < report->links + report->count; link++, length += LINK_BYTES) {
        put16(payload + length, link->sender);
        payload[length + 2] = link->level;
        payload[length + 3] = (uint8_t)((link->channel - MF_FIRST_CHANNEL) << 4 | (link->beacons - 1));
    }
    return length;
}

static mf_bool decode_links(const uint8_t *payload, uint8_t length, mf_link_report *report) {
    uint8_t at = HEADER_BYTES;
    for (report->count = 0; at + LINK_BYTES <= length; at += LINK_BYTES) {
        mf_link *link = &report->links[report->count++];
        link->sender = get16(payload + at);
        link->level = payload[at + 2];
        link->channel = (uint8_t)(MF_FIRST_CHANNEL + (payload[at + 3] >> 4));
        link->beacons = (uint8_t)((payload[at + 3] & 15) + 1);
    }
    return report->count && at == length;
}

static uint8_t encode_energy(const mf_energy_report *report, uint8_t *payload) {
    put16(payload + 8, report->request);
    payload[10] = report->channel;
    payload[11] = report->samples;
    payload[12] = report->level;
    payload[13] = report->peak_level;
    return ENERGY_BYTES;
}

static mf_bool decode_energy(const uint8_t *payload, uint8_t length, mf_energy_report *report) {
    if (length != ENERGY_BYTES) return 0;
    report->request = get16(payload + 8);
    report->channel = payload[10];
    report->samples = payload[11];
    report->level = payload[12];
    report->peak_level = payload[13];
    return is_channel(report->channel);
}

static uint8_t encode_status(const mf_status *status, uint8_t *payload) {
    payload[8] = status->role;
    payload[9] = status->depth;
    payload[10] = status->major;
    payload[11] = status->minor;
    put16(payload + 12, status->battery_mv);
    put16(payload + 14, status->dropped);
    mf_encode_settings(&status->settings, payload + 16);
    return STATUS_BYTES;
}

static mf_bool decode_status(const uint8_t *payload, uint8_t length, mf_status *status) {
    if (length != STATUS_BYTES) return 0;
    status->role = payload[8];
    status->depth = payload[9];
    status->major = payload[10];
    status->minor = payload[11];
    status->battery_mv = get16(payload + 12);
    status->dropped = get16(payload + 14);
    return status->role <= MF_SINK && mf_decode_settings(payload + 16, &status->settings);
}

static uint8_t encode_request(const mf_sample_energy *request, uint8_t *payload) {
    uint8_t length = REQUEST_BYTES, i;
    put16(payload + 2, request->request);
    payload[4] = request->channel;
    for (i = 0; i < request->count; i++, length += 2) put16(payload + length, request->anchors[i]);
    return length;
}

static mf_bool decode_request(const uint8_t *payload, uint8_t length, mf_sample_energy *request) {
    uint8_t at = REQUEST_BYTES;
    for (request->count = 0; at + 2 <= length; at += 2) request->anchors[request->count++] = get16(payload + at);
    if (at != length) return 0;
    request->request = get16(payload + 2);
    request->channel = payload[4];
    return !request->channel || is_channel(request->channel);
}

static uint8_t encode_sync(const mf_sync *sync, uint8_t *payload) {
    payload[1] = (uint8_t)(sync->role | (sync->is_solicitation ? ASKING : 0) | (sync->is_control ? EXTRA : 0));
    payload[2] = sync->channel;
    payload[3] = sync->depth;
    put16(payload + 4, (uint16_t)(sync->clock >> 16));
    put16(payload + 6, (uint16_t)sync->clock);
    mf_encode_settings(&sync->settings, payload + 8);
    put16(payload + 20, sync->root.value);
    payload[22] = sync->root.remaining_s;
    payload[23] = sync->hopping.remaining_s;
    payload[24] = (uint8_t)(sync->rate.value << 4 | sync->congestion.value);
    payload[25] = sync->rate.remaining_s;
    payload[26] = sync->congestion.remaining_s;
    return MF_SYNC_BYTES;
}

static mf_bool decode_sync(const uint8_t *payload, uint8_t length, mf_sync *sync) {
    if (length != MF_SYNC_BYTES) return 0;
    sync->role = payload[1] & ROLE_BITS;
    sync->is_solicitation = (payload[1] & ASKING) != 0;
    sync->is_control = (payload[1] & EXTRA) != 0;
    sync->channel = payload[2];
    sync->depth = payload[3];
    sync->clock = (uint32_t)get16(payload + 4) << 16 | get16(payload + 6);
    sync->root.value = get16(payload + 20);
    sync->root.remaining_s = payload[22];
    sync->hopping.value = payload[23] != 0;
    sync->hopping.remaining_s = payload[23];
    sync->rate.value = payload[24] >> 4;
    sync->rate.remaining_s = payload[25];
    sync->congestion.value = payload[24] & 15;
    sync->congestion.remaining_s = payload[26];
    return sync->role <= MF_SINK && is_channel(sync->channel) && mf_decode_settings(payload + 8, &sync->settings);
}

static uint8_t encode_load(const mf_load_report *report, uint8_t *payload) {
    put16(payload + 8, report->tag_count);
    put16(payload + 10, report->tag_superframes);
    payload[12] = report->congestion_level;
    payload[13] = report->slot_percent;
    payload[14] = report->contention_percent;
    payload[15] = report->serial_percent;
    return LOAD_BYTES;
}

static mf_bool decode_load(const uint8_t *payload, uint8_t length, mf_load_report *report) {
    if (length != LOAD_BYTES) return 0;
    report->tag_count = get16(payload + 8);
    report->tag_superframes = get16(payload + 10);
    report->congestion_level = payload[12];
    report->slot_percent = payload[13];
    report->contention_percent = payload[14];
    report->serial_percent = payload[15];
    return 1;
}

void mf_compact_start(mf_compact_writer *writer, uint8_t *payload, uint8_t capacity, uint8_t threshold_level) {
    writer->payload = payload;
    writer->length = COMPACT_HEADER_BYTES;
    writer->capacity = capacity;
    writer->channels[0] = writer->channels[1] = 0;
    writer->sender = 0;
    payload[0] = get_version(MF_COMPACT_REPORT);
    payload[9] = threshold_level;
}

mf_bool mf_compact_add(mf_compact_writer *writer, const mf_link *link) {
    uint16_t delta = (uint16_t)(link->sender - writer->sender);
    mf_bool needs_jump = delta > MAX_SENDER_DELTA;
    uint8_t channel_index = writer->channels[0] && writer->channels[0] != link->channel;
    uint8_t beacons = link->beacons < MAX_COMPACT_BEACONS ? link->beacons : MAX_COMPACT_BEACONS;
    uint8_t *word = writer->payload + writer->length;
    if (writer->channels[channel_index] && writer->channels[channel_index] != link->channel) return 0;
    if (writer->length + (needs_jump ? 4 : 2) > writer->capacity) return 0;
    if (needs_jump) {
        put16(word, delta >> 1);
        word[0] |= JUMP_FLAG;
        word += 2;
        delta &= 1;
    }
    word[0] = (uint8_t)(delta << 3 | channel_index << 2 | (beacons - 1));
    word[1] = link->level;
    writer->length = (uint8_t)(word + 2 - writer->payload);
    writer->channels[channel_index] = link->channel;
    writer->sender = link->sender;
    return 1;
}

uint8_t mf_compact_finish(mf_compact_writer *writer) {
    uint8_t second_channel = writer->channels[1] ? writer->channels[1] : writer->channels[0];
    if (!writer->channels[0]) return 0;
    writer->payload[8] = (uint8_t)((writer->channels[0] - MF_FIRST_CHANNEL) << 4 | (second_channel - MF_FIRST_CHANNEL));
    return writer->length;
}

mf_bool mf_is_routed(uint8_t type, const uint8_t *payload, uint8_t length) {
    mf_bool is_report =
        (type >= MF_LINK_REPORT && type <= MF_STATUS) || type == MF_COMPACT_REPORT || type == MF_LOAD_REPORT;
    return is_report && length >= HEADER_BYTES && payload[0] == get_version(type);
}

void mf_set_origin(uint8_t *payload, uint16_t origin, uint16_t boot, uint16_t sequence) {
    payload[MF_HOPS_OFFSET] = 0;
    put16(payload + 2, origin);
    put16(payload + 4, boot);
    put16(payload + 6, sequence);
}

mf_bool mf_has_origin(const uint8_t *payload, uint16_t origin, uint16_t boot) {
    return get16(payload + 2) == origin && get16(payload + 4) == boot;
}

uint8_t mf_encode(const mf_message *message, uint8_t *payload) {
    payload[0] = get_version(message->type);
    if (message->type == MF_BEACON) return encode_beacon(&message->body.beacon, payload);
    if (message->type == MF_SYNC) return encode_sync(&message->body.sync, payload);
    mf_set_origin(payload, message->origin, message->boot, message->sequence); /* commands overwrite it */
    payload[MF_HOPS_OFFSET] = message->hops;
    switch (message->type) {
    case MF_LOAD_REPORT: return encode_load(&message->body.load_report, payload);
    case MF_LINK_REPORT: return encode_links(&message->body.link_report, payload);
    case MF_ENERGY_REPORT: return encode_energy(&message->body.energy_report, payload);
    case MF_STATUS: return encode_status(&message->body.status, payload);
    case MF_SAMPLE_ENERGY: return encode_request(&message->body.sample_energy, payload);
    case MF_CONFIGURE: mf_encode_settings(&message->body.configure, payload + 1); return 1 + MF_SETTINGS_BYTES;
    case MF_HELLO: return 1;
    default: return 0;
    }
}

mf_bool mf_decode(uint8_t type, const uint8_t *payload, uint8_t length, mf_message *message) {
    mf_bool has_header = length >= HEADER_BYTES;
    if (!length || length > MF_PAYLOAD_BYTES || payload[0] != get_version(type)) return 0;
    message->type = type;
    if (type == MF_BEACON) return decode_beacon(payload, length, &message->body.beacon);
    message->hops = length > 1 ? payload[1] : 0;
    message->origin = has_header ? get16(payload + 2) : 0;
    message->boot = has_header ? get16(payload + 4) : 0;
    message->sequence = has_header ? get16(payload + 6) : 0;
    switch (type) {
    case MF_SYNC: return decode_sync(payload, length, &message->body.sync);
    case MF_LOAD_REPORT: return decode_load(payload, length, &message->body.load_report);
    case MF_LINK_REPORT: return decode_links(payload, length, &message->body.link_report);
    case MF_ENERGY_REPORT: return decode_energy(payload, length, &message->body.energy_report);
    case MF_STATUS: return decode_status(payload, length, &message->body.status);
    case MF_SAMPLE_ENERGY: return decode_request(payload, length, &message->body.sample_energy);
    case MF_CONFIGURE:
        return length == 1 + MF_SETTINGS_BYTES && mf_decode_settings(payload + 1, &message->body.configure);
    case MF_HELLO: return length == 1;
    default: return 0;
    }
}
