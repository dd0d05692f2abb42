/* A collection tree. A mote's parent is the neighbour through which its depth, a route cost, is lowest. A backup
 * neighbour takes alternate retransmissions, since a link can be in a deep fade for a whole hop. */
#include "modules.h"

#define ROUTE_LIFETIME (32 * SECOND)
#define PARENT_TIMEOUT (5 * SECOND / 2) /* longer than two hops, so that a fade does not end a route */
enum { WEAK_DBM = -82, MARGINAL_DBM = -88, HYSTERESIS_DB = 2, MAX_DEPTH = 3 * HOP_LIMIT, MIN_MISSED_ACKS = 8 };
enum { UNACKNOWLEDGED_DBM = -100 };

static uint8_t compute_depth(const neighbour *candidate, int margin_db) {
    int rssi_quarter_dbm = candidate->rssi_quarter_dbm - 4 * margin_db;
    int depth = candidate->depth + 1 + (rssi_quarter_dbm < 4 * WEAK_DBM) + (rssi_quarter_dbm < 4 * MARGINAL_DBM);
    return depth > MAX_DEPTH ? MF_NO_ROUTE : (uint8_t)depth;
}

/* An exponentially weighted mean with a gain of 1/4. */
static void update_rssi(neighbour *target, int8_t rssi_dbm) {
    int mean_dbm = -(int)((unsigned)(2 - target->rssi_quarter_dbm) >> 2);
    if (target->rssi_quarter_dbm >= 0) mean_dbm = 0;
    target->rssi_quarter_dbm = (int16_t)(target->rssi_quarter_dbm + rssi_dbm - mean_dbm);
}

static void set_depth(mote *m, uint8_t depth) {
    /* A change by one is mostly fading, and can wait for the next periodic beacon. */
    if ((depth > m->route.depth + 1 || depth + 1 < m->route.depth) && !is_sink(m)) beacon_announce(m, 1);
    m->route.depth = depth;
    if (depth < m->route.min_depth) m->route.min_depth = depth;
}

void route_invalidate(mote *m) {
    if (!has_route(m)) return;
    if (is_always_on(m) && !m->search.is_active) m->search.deadline = m->now + draw_below(m, SECOND / 8);
    m->route.backup.depth = MF_NO_ROUTE;
    m->mac.is_head_loaded = false;
    set_depth(m, MF_NO_ROUTE);
    request_poll(m);
}

static void renew_route(mote *m) { m->route.expires_at = m->now + ROUTE_LIFETIME; }

static void consider_backup(route_state *route, const neighbour *candidate, int8_t rssi_dbm) {
    neighbour *backup = &route->backup;
    if (backup->depth != MF_NO_ROUTE && backup->address == candidate->address) {
        backup->depth = candidate->depth;
        update_rssi(backup, rssi_dbm);
        return;
    }
    if (candidate->depth > route->depth || candidate->address == BROADCAST) return;
    uint8_t candidate_depth = compute_depth(candidate, 0);
    uint8_t backup_depth = compute_depth(backup, 0);
    if (candidate_depth < backup_depth ||
        (candidate_depth == backup_depth && candidate->rssi_quarter_dbm > backup->rssi_quarter_dbm))
        *backup = *candidate;
}

void route_handle_offer(mote *m, uint16_t address, uint8_t depth, int8_t rssi_dbm) {
    route_state *route = &m->route;
    neighbour candidate = {address, depth, (int16_t)(4 * rssi_dbm)};
    /* Any neighbour ends the search of a sink or a tag. An anchor searches on unless the neighbour is nearer to a sink
     * than the anchor ever was, since the route of any other may have led through the anchor itself. */
    if (depth < route->min_depth || is_sink(m) || m->role == MF_TAG) m->search.is_answered = true;
    if (is_sink(m)) {
        renew_route(m);
    } else if (has_route(m) && address == route->parent.address) {
        route->parent.depth = depth;
        update_rssi(&route->parent, rssi_dbm);
        if (route->missed_ack_count == MIN_MISSED_ACKS) { /* the parent is alive, but the link is asymmetric or busy */
            route->missed_ack_count = 0;
            update_rssi(&route->parent, UNACKNOWLEDGED_DBM);
        }
        renew_route(m);
        if (compute_depth(&route->parent, 0) == MF_NO_ROUTE) route_invalidate(m);
        else set_depth(m, compute_depth(&route->parent, 0));
    } else if (compute_depth(&candidate, has_route(m) ? HYSTERESIS_DB : 0) < route->depth) {
        if (has_route(m) && route->parent.address != BROADCAST) route->backup = route->parent;
        route->parent = candidate;
        route->missed_ack_count = 0;
        renew_route(m);
        set_depth(m, compute_depth(&candidate, 0));
    } else if (has_route(m)) {
        consider_backup(route, &candidate, rssi_dbm);
    }
}

void route_handle_ack(mote *m, uint16_t address, int8_t rssi_dbm) {
    if (address != m->route.parent.address) return;
    m->route.missed_ack_count = 0;
    update_rssi(&m->route.parent, rssi_dbm);
}

void route_handle_missed_ack(mote *m, uint16_t address) {
    route_state *route = &m->route;
    if (address != route->parent.address) {
        if (route->backup.rssi_quarter_dbm > 4 * INT8_MIN) route->backup.rssi_quarter_dbm -= 4 * HYSTERESIS_DB;
        return;
    }
    if (!route->missed_ack_count) route->first_missed_ack_at = m->now;
    if (route->missed_ack_count < MIN_MISSED_ACKS) route->missed_ack_count++;
    else if (has_passed(m, route->first_missed_ack_at + PARENT_TIMEOUT)) route_invalidate(m);
}

/* A backup at the mote's own depth takes only the mote's own messages, so that no message can loop between two. */
uint16_t route_select_next_hop(const mote *m, uint8_t attempt_count, bool is_own_message) {
    const route_state *route = &m->route;
    if (!has_route(m)) return BROADCAST;
    bool can_use_backup = route->backup.depth < route->depth + is_own_message;
    bool is_backups_turn = attempt_count >= 2 && attempt_count % 2 == 0;
    return can_use_backup && is_backups_turn ? route->backup.address : route->parent.address;
}

void route_poll(mote *m) {
    route_state *route = &m->route;
    bool has_expired = has_passed(m, route->expires_at);
    if (has_expired) route->expires_at = m->now; /* so that it never lags by half the clock's range */
    if (has_expired || is_sink(m)) route_invalidate(m);
}
