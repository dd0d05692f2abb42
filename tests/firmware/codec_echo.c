/* For each line "TYPE HEX", prints the decoded fields and the payload encoded afresh, or "bad". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "motefix_codec.h"

static void print_settings(const mf_settings *s) {
    printf("%u ", s->epoch);
    for (int bit = 0; bit < MF_CHANNELS; bit++)
        if (s->channels >> bit & 1) printf("%d ", MF_FIRST_CHANNEL + bit);
    printf("%u %u %u %d %d ", s->tag_ms, s->anchor_ms, s->report_ms, s->power_dbm, s->tags_listen);
}

static double dbm(uint8_t level) { return 20 - level / 2.0; }

/* In the order of the fields of the Python classes. */
static void print_fields(const mf_message *m) {
    const mf_beacon *b = &m->body.beacon;
    const mf_link_report *r = &m->body.link_report;
    const mf_energy_report *e = &m->body.energy_report;
    const mf_status *s = &m->body.status;
    const mf_sample_energy *q = &m->body.sample_energy;
    const mf_sync *y = &m->body.sync;
    const mf_load_report *load = &m->body.load_report;
    if ((m->type >= MF_LINK_REPORT && m->type <= MF_STATUS) || m->type == MF_LOAD_REPORT)
        printf("%u %u %u %u ", m->origin, m->boot, m->sequence, m->hops);
    switch (m->type) {
    case MF_BEACON:
        printf("%u %u %d %u %d %d ", b->role, b->sequence, b->power_dbm, b->channel, b->asking, b->extra);
        if (!b->has_network) break;
        printf("%u %u ", b->depth, b->clock);
        print_settings(&b->settings);
        break;
    case MF_LINK_REPORT:
        for (const mf_link *l = r->links; l < r->links + r->count; l++)
            printf("%u %g %u %u ", l->sender, dbm(l->level), l->channel, l->beacons);
        break;
    case MF_ENERGY_REPORT:
        printf("%u %u %u %g %g ", e->request, e->channel, e->samples, dbm(e->level), dbm(e->peak_level));
        break;
    case MF_STATUS:
        printf("%u %u %u %u %u %u ", s->role, s->depth, s->major, s->minor, s->battery_mv, s->dropped);
        print_settings(&s->settings);
        break;
    case MF_SAMPLE_ENERGY:
        printf("%u ", q->request);
        for (int i = 0; i < q->count; i++) printf("%u ", q->anchors[i]);
        printf("%u %u ", q->channel, m->hops);
        break;
    case MF_SYNC:
        printf("%u %d %d %u %u %u ", y->role, y->is_solicitation, y->is_control, y->channel, y->depth, y->clock);
        print_settings(&y->settings);
        printf("%u %u %u ", y->root.value, y->root.remaining_s, y->hopping.remaining_s);
        printf("%u %u %u %u ", y->rate.value, y->rate.remaining_s, y->congestion.value, y->congestion.remaining_s);
        break;
    case MF_LOAD_REPORT:
        printf("%u %u %u ", load->tag_count, load->tag_superframes, load->congestion_level);
        printf("%u %u %u ", load->slot_percent, load->contention_percent, load->serial_percent);
        break;
    case MF_CONFIGURE: print_settings(&m->body.configure);
    }
}

int main(void) {
    char line[256];
    uint8_t type, bytes[100];
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%2hhx", &type) == 1) {
        uint8_t length = 0;
        while (sscanf(line + 3 + 2 * length, "%2hhx", bytes + length) == 1) length++;
        uint8_t *exact = memcpy(malloc(length), bytes, length), again[MF_PAYLOAD_BYTES]; /* so that overruns show */
        mf_message message;
        if (mf_decode(type, exact, length, &message)) {
            print_fields(&message);
            length = mf_encode(&message, again);
            for (int i = 0; i < length; i++) printf("%02x", again[i]);
            puts("");
        } else {
            puts("bad");
        }
        free(exact);
    }
}
