/* Maximum consensus with expiry. Sync beacons carry each lease, and a mote adopts a higher value or a longer lifetime.
 * A mote that needs the value renews the lease. Each hop costs a second, so no lease circulates for ever. */
#include "modules.h"

/* Adopts `offer` unless `lease` has a higher value or a longer lifetime, and returns whether it did. */
bool lease_merge(mf_lease *lease, mf_lease offer) {
    if (offer.remaining_s <= 1) return false;
    offer.remaining_s--;
    if (offer.value < lease->value || (offer.value == lease->value && offer.remaining_s < lease->remaining_s))
        return false;
    *lease = offer;
    return true;
}

/* Call once a second. Returns whether the lease has expired. */
bool lease_count_down(mf_lease *lease) {
    if (lease->remaining_s) lease->remaining_s--;
    return !lease->remaining_s;
}
