/* Rate and congestion control. Both act through leases, so the whole network slows down evenly.
 *
 * The rate level doubles the tags' beacon interval until every tag that a router receives has a slot. The congestion
 * level rises while a sink's serial line or the contention periods are nearly full, or a queue stays backlogged:
 *
 *     0         one report entry for each tag and channel
 *     1         one entry for each tag
 *     2 to 8    each level omits a further 16% of the tags' links, weakest first
 *     9 to 11   tags beacon once in 2, 4 or 8 report periods */
#include "modules.h"

enum { RATE_LEASE_S = 60, CENSUS_S = 16, MAX_RATE_LEVEL = 7, MAX_TAG_SUPERFRAMES = 480 };
enum { CONGESTION_LEASE_S = 30, MEASUREMENT_S = 2, MAX_BACKLOG_COUNT = 3 };
enum { MERGED_LEVEL = 1, MAX_CENSORING_LEVEL = 8, MAX_CONGESTION_LEVEL = 11 };

/* Above the first utilization the level rises. Above the others it is renewed, since the level below would exceed the
 * first: by a step of 16% of the links, or of half of them. */
enum { HIGH_PERCENT = 90, FINE_HOLD_PERCENT = 76, COARSE_HOLD_PERCENT = 62 };

/* Censoring leaves a tag this many links on average, if that many anchors receive it. */
enum { MIN_LINKS_PER_TAG = 9 };

/* With more neighbours than this, their periodic beacons spread a new level quickly enough. */
enum { SPARSE_NEIGHBOUR_COUNT = 8 };

/* The links that one contention domain can report in a second, if no report is relayed. */
enum { LINK_CAPACITY = 3300 };

static const uint8_t REPORTED_SIXTY_FOURTHS[MAX_CENSORING_LEVEL + 1] = {64, 64, 54, 45, 38, 32, 27, 23, 19};

enum { SERIAL_BYTES_PER_SECOND = 11520, SERIAL_OVERHEAD_BYTES = 14 };

/* The mean backoff, acknowledgement and retransmissions of a frame. Hops that are further apart than the second
 * constant do not contend with each other. */
enum { FRAME_OVERHEAD_TICKS = 60, MAX_CONTENDING_HOPS = 3 };

static const uint8_t BIT_MASKS[] = {0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80};

/* Sets the bit of `address`, modulo the bitmap's size, and returns whether it was clear. */
static bool set_bit(uint8_t *bitmap, uint16_t size_mask, uint16_t address) {
    uint8_t *byte = &bitmap[address >> 3 & size_mask];
    uint8_t mask = BIT_MASKS[address & 7];
    bool was_clear = !(*byte & mask);
    *byte |= mask;
    return was_clear;
}

void load_count_sender(mote *m, uint16_t address, bool is_tag) {
    load_state *load = &m->load;
    if (!is_tag) {
        load->anchor_count += set_bit(load->anchor_bitmap, ANCHOR_BITMAP_BYTES - 1, address);
        return;
    }
    load->beacon_count++;
    if (!set_bit(load->tag_bitmap, TAG_BITMAP_BYTES - 1, address)) return;
    if (!load->tag_count || address < load->min_tag_address) load->min_tag_address = address;
    if (!load->tag_count || address > load->max_tag_address) load->max_tag_address = address;
    load->tag_count++;
}

void load_count_packet(mote *m, const packet *p, bool is_unicast) {
    load_state *load = &m->load;
    /* A stock BaseStation copies every frame to its serial line, and so any mote can estimate that line's load. */
    if (!has_native_sink(m)) load->serial_bytes += (uint16_t)(p->payload_length + SERIAL_OVERHEAD_BYTES);
    if (get_type(p) == MF_BEACON) return;
    uint8_t hop_count = is_unicast ? (uint8_t)(p->frame[FRAME_HEADER_BYTES + MF_HOPS_OFFSET] + 1) : 1;
    uint16_t duration = get_airtime(p->payload_length) + (is_unicast ? FRAME_OVERHEAD_TICKS : FRAME_OVERHEAD_TICKS / 4);
    for (uint8_t hop = 0; hop < hop_count && hop < MAX_CONTENDING_HOPS; hop++) load->contention_ticks += duration;
}

static uint16_t get_neighbour_count(const mote *m) {
    return m->load.anchor_count > m->load.last_anchor_count ? m->load.anchor_count : m->load.last_anchor_count;
}

static uint16_t scale_interval(const mote *m, uint16_t rate_level) {
    uint16_t frames = convert_to_superframes(m->settings.tag_ms);
    for (; rate_level && frames <= MAX_TAG_SUPERFRAMES / 2; rate_level--) frames *= 2;
    return frames;
}

/* Returns the tags' beacon interval in superframes. */
uint16_t load_get_tag_superframes(const mote *m) {
    uint16_t frames = scale_interval(m, m->load.rate.value);
    if (m->load.congestion.value <= MAX_CENSORING_LEVEL) return frames;
    uint16_t min_frames = (uint16_t)(m->schedule.dwell_frames << (m->load.congestion.value - MAX_CENSORING_LEVEL));
    if (min_frames > MAX_TAG_SUPERFRAMES) min_frames = MAX_TAG_SUPERFRAMES;
    return frames > min_frames ? frames : min_frames;
}

/* Every fourth congestion level doubles the interval, since links between anchors are never omitted. */
ticks load_get_anchor_interval(const mote *m) {
    uint16_t frames = (uint16_t)(convert_to_superframes(m->settings.anchor_ms) << m->load.congestion.value / 4u);
    return (ticks)frames << SUPERFRAME_SHIFT;
}

/* Returns how many of `link_count` links of tags a report may hold. */
uint16_t load_get_link_quota(const mote *m, uint16_t link_count) {
    const load_state *load = &m->load;
    uint16_t level = load->congestion.value < MAX_CENSORING_LEVEL ? load->congestion.value : MAX_CENSORING_LEVEL;
    uint16_t quota = (uint16_t)(link_count * REPORTED_SIXTY_FOURTHS[level]) / 64u;
    uint16_t min_quota = (uint16_t)(link_count * MIN_LINKS_PER_TAG) / (uint16_t)(get_neighbour_count(m) + 1);
    return quota > min_quota ? quota : min_quota;
}

static void renew_lease(mote *m, mf_lease *lease, uint16_t value, uint8_t duration_s) {
    if (value > lease->value) beacon_announce(m, 2);
    if (value >= lease->value) *lease = (mf_lease){value, duration_s};
}

static void update_rate(mote *m) {
    load_state *load = &m->load;
    if (lease_count_down(&load->rate) && load->rate.value) load->rate = (mf_lease){load->rate.value - 1u, CENSUS_S};
    if (!load->tag_count) return;
    /* Consecutive addresses need one slot each. Scattered ones collide at random, so they get up to two. */
    uint16_t slot_count = (uint16_t)(load->max_tag_address - load->min_tag_address + 1);
    if (slot_count > 2 * load->tag_count) slot_count = (uint16_t)(2 * load->tag_count);
    uint16_t level = 0;
    while (level < MAX_RATE_LEVEL &&
           SLOTS_PER_SUPERFRAME * scale_interval(m, level) - (SLOT_MODULUS_COUNT - 1u) < slot_count)
        level++;
    renew_lease(m, &load->rate, level, RATE_LEASE_S);
}

/* Divides the report period evenly among this router and its neighbours, in the order of their addresses. Routers that
 * have the same neighbours therefore report one after another, and hardly contend. */
static void update_report_phase(mote *m) {
    load_state *load = &m->load;
    uint16_t rank = 0;
    uint16_t own_bit = m->address % (8 * ANCHOR_BITMAP_BYTES);
    for (uint16_t bit = 0; bit < own_bit; bit++)
        rank += (load->anchor_bitmap[bit >> 3] & BIT_MASKS[bit & 7]) != 0;
    if (load->anchor_count) load->report_phase = (uint16_t)(UINT16_MAX / (uint16_t)(load->anchor_count + 1) * rank);
}

static void restart_census(load_state *load) {
    load->last_tag_count = load->tag_count;
    load->last_anchor_count = load->anchor_count;
    load->tag_count = load->anchor_count = 0;
    for (int index = 0; index < TAG_BITMAP_BYTES; index++) load->tag_bitmap[index] = 0;
    for (int index = 0; index < ANCHOR_BITMAP_BYTES; index++) load->anchor_bitmap[index] = 0;
}

static uint8_t compute_percent(uint32_t amount, uint32_t capacity_per_second) {
    uint32_t percent = amount * (100 / MEASUREMENT_S) / capacity_per_second;
    return percent > UINT8_MAX ? UINT8_MAX : (uint8_t)percent;
}

static void measure_utilization(load_state *load) {
    load->serial_percent = compute_percent(load->serial_bytes, SERIAL_BYTES_PER_SECOND);
    load->contention_percent = compute_percent(load->contention_ticks, SUPERFRAMES_PER_SECOND * CONTENTION_TICKS);
    load->slot_percent = compute_percent(load->beacon_count, SUPERFRAMES_PER_SECOND * SLOTS_PER_SUPERFRAME);
    load->serial_bytes = load->beacon_count = 0;
    load->contention_ticks = 0;
}

/* The measurement intervals to wait after a rise. A new beacon interval reaches the sleeping tags only slowly. */
static uint8_t get_settling_count(const load_state *load) {
    return load->congestion.value >= MAX_CENSORING_LEVEL - 1 ? 8 : 3;
}

static void raise_congestion(mote *m) {
    load_state *load = &m->load;
    if (load->settling_count) return;
    load->settling_count = get_settling_count(load);
    load->backlog_count = 0;
    uint16_t level = load->congestion.value + (load->congestion.value < MAX_CONGESTION_LEVEL);
    renew_lease(m, &load->congestion, level, CONGESTION_LEASE_S);
}

/* Feedforward, so that a large network does not start in overload: the level at which the links of this router's
 * neighbourhood fit, if every neighbour receives as many tags as it does. */
static uint16_t predict_congestion(const mote *m) {
    uint32_t link_count = (uint32_t)m->load.tag_count * (uint16_t)(get_neighbour_count(m) + 1);
    uint16_t frames = scale_interval(m, m->load.rate.value);
    if (frames < m->schedule.dwell_frames) frames = m->schedule.dwell_frames; /* between two reports of one link */
    uint32_t capacity = (uint32_t)frames * (LINK_CAPACITY / SUPERFRAMES_PER_SECOND);
    if (2 * link_count <= capacity) return 0;
    uint16_t level = MERGED_LEVEL;
    while (level < MAX_CENSORING_LEVEL && link_count * REPORTED_SIXTY_FOURTHS[level] > 64 * capacity) level++;
    return level;
}

static void update_congestion(mote *m) {
    load_state *load = &m->load;
    uint16_t level = load->congestion.value;
    uint8_t percent = load->serial_percent > load->contention_percent ? load->serial_percent : load->contention_percent;
    bool is_coarse_step = level == MERGED_LEVEL || level > MAX_CENSORING_LEVEL;
    if (load->settling_count) load->settling_count--;
    load->backlog_count = load->has_backlog ? (uint8_t)(load->backlog_count + 1) : 0;
    load->has_backlog = false;
    if (load->backlog_count >= MAX_BACKLOG_COUNT && level < MAX_CENSORING_LEVEL) raise_congestion(m);
    if (!is_sink(m) && has_native_sink(m)) return;
    renew_lease(m, &load->congestion, predict_congestion(m), CONGESTION_LEASE_S);
    /* A single interval can be a burst, such as the statuses after a change of settings. */
    uint8_t sustained_percent = percent < load->last_percent ? percent : load->last_percent;
    load->last_percent = percent;
    if (sustained_percent > HIGH_PERCENT) raise_congestion(m);
    else if (sustained_percent > (is_coarse_step ? COARSE_HOLD_PERCENT : FINE_HOLD_PERCENT))
        renew_lease(m, &load->congestion, level, CONGESTION_LEASE_S);
}

void load_count_second(mote *m) {
    load_state *load = &m->load;
    if (!is_router(m)) {
        if (++load->second_count % CENSUS_S == 0) restart_census(load);
        return;
    }
    update_rate(m);
    if (lease_count_down(&load->congestion) && load->congestion.value)
        load->congestion = (mf_lease){load->congestion.value - 1u, CONGESTION_LEASE_S / 3};
    if (load->anchor_count > load->last_anchor_count || load->second_count % CENSUS_S == CENSUS_S - 1)
        update_report_phase(m);
    if (++load->second_count % CENSUS_S == 0) restart_census(load);
    if (load->second_count % MEASUREMENT_S) return;
    measure_utilization(load);
    update_congestion(m);
    if (is_sink(m)) load_send_report(m);
}

void load_handle_sync(mote *m, const mf_sync *sync) {
    load_state *load = &m->load;
    uint16_t rate_level = load->rate.value;
    uint16_t congestion_level = load->congestion.value;
    if (sync->congestion.value > MAX_CONGESTION_LEVEL) return;
    if (is_router(m)) {
        lease_merge(&load->rate, sync->rate);
        lease_merge(&load->congestion, sync->congestion);
    } else {
        load->rate = sync->rate;
        load->congestion = sync->congestion;
    }
    if (load->rate.value == rate_level && load->congestion.value == congestion_level) return;
    if (load->congestion.value > congestion_level) load->settling_count = get_settling_count(load);
    m->tag.is_scheduled = false;
    if (get_neighbour_count(m) < SPARSE_NEIGHBOUR_COUNT) beacon_announce(m, 1);
}

void load_send_report(mote *m) {
    const load_state *load = &m->load;
    mf_message message = {
        .type = MF_LOAD_REPORT,
        .body.load_report =
            {
                .tag_count = load->tag_count > load->last_tag_count ? load->tag_count : load->last_tag_count,
                .tag_superframes = load_get_tag_superframes(m),
                .congestion_level = (uint8_t)load->congestion.value,
                .slot_percent = load->slot_percent,
                .contention_percent = load->contention_percent,
                .serial_percent = load->serial_percent,
            },
    };
    report_originate_message(m, &message);
}
