/* Accumulates the RSSI of beacons by sender, and once in each report period drains the table into compact reports.
 *
 * Without congestion, a sender has one entry for each channel. Under congestion it has one in all, and tags below a
 * threshold are omitted. The threshold comes from the histogram of the previous report, so it does not depend on the
 * values that it censors. Links between anchors are never omitted, since the calibration is fitted to them. */
#include "modules.h"

enum { TAG_FLAG = 0x80, MAX_PROBE_COUNT = 8, PROBE_STEP = 171, LINKS_PER_POLL = 16 };

/* A histogram bin spans 2 dB, and the first ends at -40 dBm. */
enum { LEVELS_PER_BIN = 4, FIRST_BIN_LEVEL = 120 };

void links_add(mote *m, uint16_t sender, int16_t rssi_dbm, bool is_tag) {
    link_state *links = &m->links;
    uint8_t channel = is_tag ? m->channel | TAG_FLAG : m->channel;
    bool merges_channels = is_tag && m->load.congestion.value;
    /* The table is in order of address, as far as possible, since a report encodes address differences. */
    uint16_t index = m->load.congestion.value ? sender : (uint16_t)(2 * sender + m->schedule.hop_parity);
    for (int probe = 0; probe < MAX_PROBE_COUNT; probe++, index += PROBE_STEP) {
        index %= LINK_TABLE_SIZE;
        uint8_t count = links->counts[index];
        if (!count) {
            links->senders[index] = sender;
            links->sums_dbm[index] = 0;
        } else if (links->senders[index] != sender || count == MF_MOST_BEACONS ||
                   (links->channels[index] != channel && !merges_channels)) {
            continue;
        }
        links->sums_dbm[index] = (int16_t)(links->sums_dbm[index] + rssi_dbm);
        links->counts[index] = (uint8_t)(count + 1);
        links->channels[index] = channel;
        return;
    }
    m->dropped_count++;
}

static void start_packet(mote *m) {
    link_state *links = &m->links;
    bool allows_long_frames =
        is_sink(m) || (has_native_sink(m) && has_route(m) && m->route.parent.address != BROADCAST);
    /* If tags beacon less often than anchors report, the absence of a tag from a report carries no information. */
    bool is_complete = load_get_tag_superframes(m) <= m->schedule.dwell_frames;
    mf_compact_start(&links->writer, get_payload(&links->report),
                     allows_long_frames ? MF_LONG_PAYLOAD_BYTES : MF_PAYLOAD_BYTES,
                     is_complete ? links->threshold_level : MF_INFINITE_THRESHOLD);
}

static void send_packet(mote *m) {
    link_state *links = &m->links;
    links->report.payload_length = mf_compact_finish(&links->writer);
    set_type(&links->report, MF_COMPACT_REPORT);
    if (links->report.payload_length) report_originate(m, &links->report);
}

void links_start_report(mote *m) {
    link_state *links = &m->links;
    links->cursor = links->tag_link_count = 0;
    links->threshold_level = links->next_threshold_level;
    for (int bin = 0; bin < THRESHOLD_BIN_COUNT; bin++) links->histogram[bin] = 0;
    start_packet(m);
}

/* Returns the level of the threshold that would have come nearest to the quota of the links just reported. */
static uint8_t compute_threshold_level(const mote *m) {
    const link_state *links = &m->links;
    uint16_t quota = load_get_link_quota(m, links->tag_link_count);
    uint16_t passed_count = 0;
    for (int bin = 0; bin < THRESHOLD_BIN_COUNT - 1 && quota < links->tag_link_count; bin++) {
        passed_count += links->histogram[bin];
        if (passed_count + links->histogram[bin + 1] / 2 >= quota)
            return (uint8_t)(FIRST_BIN_LEVEL + LEVELS_PER_BIN * bin);
    }
    return MF_NO_THRESHOLD;
}

static void count_tag_link(link_state *links, uint8_t level) {
    unsigned bin = level <= FIRST_BIN_LEVEL ? 0 : (level - FIRST_BIN_LEVEL + LEVELS_PER_BIN - 1u) / LEVELS_PER_BIN;
    links->histogram[bin < THRESHOLD_BIN_COUNT ? bin : THRESHOLD_BIN_COUNT - 1]++;
    links->tag_link_count++;
}

static void report_cell(mote *m, uint16_t index) {
    link_state *links = &m->links;
    uint8_t count = links->counts[index];
    mf_link link = {links->senders[index], mf_level(links->sums_dbm[index], count),
                    (uint8_t)(links->channels[index] & ~TAG_FLAG), count};
    links->counts[index] = 0;
    if (links->channels[index] & TAG_FLAG) {
        count_tag_link(links, link.level);
        if (link.level > links->threshold_level) return;
    }
    if (mf_compact_add(&links->writer, &link)) return;
    send_packet(m);
    start_packet(m);
    mf_compact_add(&links->writer, &link);
}

/* Scans a part of the table, so that the radio's buffer is drained in between. */
void links_poll(mote *m) {
    link_state *links = &m->links;
    if (links->cursor == LINK_TABLE_SIZE) return;
    request_poll(m);
    uint16_t index = links->cursor;
    for (int reported_count = 0; index < LINK_TABLE_SIZE && reported_count < LINKS_PER_POLL; index++) {
        if (!links->counts[index]) continue;
        report_cell(m, index);
        reported_count++;
    }
    links->cursor = index;
    if (index < LINK_TABLE_SIZE) return;
    send_packet(m);
    links->next_threshold_level = compute_threshold_level(m);
}
