/* Which node has which trial. No sockets, clock or threads.
 *
 * Every trial is dealt out at once, so that the nodes can go on alone. As they get on, waiting
 * trials are recalled from those that are behind. A trial moves only after its node has answered
 * without it, or has been given up. If two nodes have one even so, the first claim stands. */
#pragma once

#include "lib/checkpoint/manifest.h"
#include "lib/job/trial.h"

enum card_place {
    CARD_UNDEALT,
    CARD_DEALT,
    CARD_BEGUN,
    CARD_ENDED, /* and its results are on its node */
    CARD_HOME
};

/* One node. Start from {0}. */
struct hand {
    uint32_t lanes;
    bool is_open; /* to more trials; the caller says so */
    bool is_known;
    size_t load; /* of trials that have not ended, as of the last step */
};

/* One trial. */
struct card {
    enum card_place place;
    struct hand *holder;
    bool is_recalled;
    bool lacks_save;  /* its holder has yet to be sent the laptop's; the caller clears it */
    bool is_trailing; /* the caller says so, as it does the next two */
    bool is_finished; /* and not merely home because the sweep was stopped */
    Dt__Version on_laptop;
    int64_t look_at, copy_at; /* the caller's own */
};

struct dealer {
    const Dt__Sweep *sweep;
    struct card *cards; /* in the order of its trials */
};

struct dealer dealer_new(struct pool *pool, const Dt__Sweep *sweep);
struct card *dealer_card(const struct dealer *dealer, uint32_t number); /* or NULL */
void dealer_hear(struct dealer *dealer, struct hand *hand, const Dt__Hand *told);
void dealer_give_up(struct dealer *dealer, struct hand *hand);
/* Returns how many trials have no lane that is free for them. */
size_t dealer_step(struct dealer *dealer, struct hand *const *hands, size_t count);
/* `told` is what the node said last. */
Dt__Deal *dealer_deal(const struct dealer *dealer, const struct hand *hand, const Dt__Hand *told,
                      struct pool *pool);
size_t dealer_count(const struct dealer *dealer, const struct hand *holder, enum card_place place);
