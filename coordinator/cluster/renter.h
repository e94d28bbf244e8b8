/* Filling a cluster's slots with machines, and never losing track of one.
 *
 * No reply to a request is believed, good or bad. Each request carries a new tag, and the listing
 * alone says what exists: a slot whose request may have worked is left alone until its tag shows
 * up or ample time has passed, and whatever turns up broken or twice is destroyed. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/cluster/zones.h"

struct vacancy {
    uint32_t index;
    const char *tag;       /* of its latest request */
    const char *id;        /* if the reply to it named a machine */
    int64_t awaited_until; /* 0 unless that request may yet show up */
    int64_t asked_at;
    const struct offer *offer;
};

struct renter {
    struct cluster *cluster;
    struct requirements requirements;
    struct offers offers; /* best first; used up from the front */
    double price_limit;   /* for offers beyond those that the user was shown */
    struct vacancy *vacancies;
    size_t vacancy_count;
    struct strings tags;    /* of every request made */
    size_t shown;           /* how many of `offers` the user has seen */
    bool unsettled;         /* a request got no answer and never showed up, and still might */
    int *setbacks;          /* bad machines and lost requests so far, which a command may share */
    const char *tag_prefix; /* or NULL */
    int64_t unvisited_ms;   /* as in a slot, as is the next */
    bool may_be_used;
    bool takes_no_substitute; /* for an offer that is gone, or a machine that is bad */
    bool is_quiet;            /* the caller says which offer was taken */
    struct zoning zoning;
    struct provider_list refusing; /* those that would refuse any request */
    int64_t quota_awaited_until;   /* 0 until a quota has been waited for */
};

/* Searches, and leaves at least `count` offers with those to be taken first at the front. */
int renter_plan(struct renter *renter, size_t count, struct dt_err *err);
/* The same, but content with `least`. */
int renter_plan_some(struct renter *renter, size_t least, size_t count, struct dt_err *err);
/* What a replacement must meet. `offer` may be NULL. */
struct requirements renter_successor(const struct renter *renter, const struct offer *offer);
/* For a request about that offer, under a new tag. */
struct slot renter_slot(const struct renter *renter, uint32_t index, const struct offer *offer);
/* Asks for one machine, going down the offers. Returns the one that may have been rented. */
const struct offer *renter_request(struct renter *renter, struct vacancy *vacancy,
                                   struct dt_err *err);
void renter_add_vacancy(struct renter *renter, uint32_t index);
/* Returns once the listing, which it leaves in the cluster, shows one sound machine in each slot.
 */
int renter_fill(struct renter *renter, struct dt_err *err);
/* Whether the cluster's listing shows a machine in each slot. */
bool renter_is_full(const struct renter *renter);
/* Destroys all that was rented through it. On failure the error names what still bills. */
int renter_release(struct renter *renter, struct dt_err *err);

/* Whether the machine will never be of use, and holds nothing: it may be destroyed unasked. */
bool node_is_dud(const struct node *node);
/* Whether no dtrain, on this laptop or by its label, has ever had it up. */
bool node_is_new(const struct node *node);
/* Whether another machine has a better claim to the node's slot. */
bool node_is_duplicate(const struct cluster *cluster, const struct node *node);
/* Destroys an unused machine, remembering a bad host. Fails if the image is at fault. */
int renter_discard(struct renter *renter, struct node *node, struct dt_err *err);
/* Asks from now on for what a replacement of this machine must meet. If nothing does, it is the
 * next request that says so. */
int renter_succeed(struct renter *renter, const struct machine *machine, struct dt_err *err);
