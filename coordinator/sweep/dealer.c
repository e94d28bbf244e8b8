#include "coordinator/sweep/dealer.h"

enum {
    LANE_LIMIT = 256
};

struct dealer dealer_new(struct pool *pool, const Dt__Sweep *sweep)
{
    struct dealer dealer = {sweep, POOL_NEW(pool, struct card, sweep->n_trials + 1)};
    for (size_t i = 0; i < sweep->n_trials; i++)
        version_set(&dealer.cards[i].on_laptop, NULL);
    return dealer;
}

struct card *dealer_card(const struct dealer *dealer, uint32_t number)
{
    size_t place = sweep_place_of(dealer->sweep, number);
    return place == NO_SUCH_TRIAL ? NULL : &dealer->cards[place];
}

static void take_back(struct card *card)
{
    card->place = CARD_UNDEALT;
    card->holder = NULL;
    card->is_recalled = card->lacks_save = false;
}

static void give(struct card *card, struct hand *hand)
{
    card->place = CARD_DEALT;
    card->holder = hand;
    card->lacks_save = card->on_laptop.sequence;
}

static void mark(const struct dealer *dealer, const uint32_t *numbers, size_t count,
                 enum card_place place, uint8_t *told)
{
    for (size_t i = 0; i < count; i++)
        if (dealer_card(dealer, numbers[i]))
            told[dealer_card(dealer, numbers[i]) - dealer->cards] = (uint8_t)place;
}

void dealer_hear(struct dealer *dealer, struct hand *hand, const Dt__Hand *told)
{
    AUTO(pool_free) struct pool pool = {0};
    uint8_t *places = pool_alloc(&pool, dealer->sweep->n_trials + 1);
    hand->is_known = true;
    hand->lanes = MIN(told->lanes, LANE_LIMIT);
    mark(dealer, told->waiting, told->n_waiting, CARD_DEALT, places);
    mark(dealer, told->begun, told->n_begun, CARD_BEGUN, places);
    mark(dealer, told->ended, told->n_ended, CARD_ENDED, places);
    for (size_t i = 0; i < dealer->sweep->n_trials; i++) {
        struct card *card = &dealer->cards[i];
        enum card_place place = places[i];
        bool is_free =
            card->place == CARD_UNDEALT || (card->place == CARD_DEALT && place > CARD_DEALT);
        if (card->place == CARD_HOME || (card->holder != hand && !(place && is_free)))
            continue;
        if (place) {
            card->is_recalled &= place == CARD_DEALT;
            card->place = place;
            card->holder = hand;
            card->lacks_save = false;
        } else if (card->is_recalled || card->place != CARD_DEALT) {
            take_back(card);
        }
    }
}

void dealer_give_up(struct dealer *dealer, struct hand *hand)
{
    for (size_t i = 0; i < dealer->sweep->n_trials; i++)
        if (dealer->cards[i].holder == hand && dealer->cards[i].place != CARD_HOME)
            take_back(&dealer->cards[i]);
    hand->load = 0;
}

/* The one that would be least busy with one more trial, or NULL. */
static struct hand *find_idlest(struct hand *const *hands, size_t count)
{
    struct hand *best = NULL;
    for (size_t i = 0; i < count; i++) {
        struct hand *hand = hands[i];
        if (hand->is_open && hand->lanes &&
            (!best || (hand->load + 1) * best->lanes < (best->load + 1) * hand->lanes))
            best = hand;
    }
    return best;
}

static void count_loads(const struct dealer *dealer, struct hand *const *hands, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hands[i]->load = 0;
    for (const struct card *card = dealer->cards; card < dealer->cards + dealer->sweep->n_trials;
         card++)
        if (card->place == CARD_BEGUN || (card->place == CARD_DEALT && !card->is_recalled))
            card->holder->load++;
}

/* From the end of the queue, and only where that leaves the giver no idler than the taker. */
static void recall_surplus(struct dealer *dealer, struct hand *const *hands, size_t count)
{
    for (size_t i = dealer->sweep->n_trials; i-- > 0;) {
        struct card *card = &dealer->cards[i];
        struct hand *giver = card->holder, *taker = find_idlest(hands, count);
        if (card->place != CARD_DEALT || card->is_recalled || !taker || taker == giver)
            continue;
        bool is_behind = giver->load > giver->lanes &&
                         (giver->load - 1) * taker->lanes >= (taker->load + 1) * giver->lanes;
        if (!is_behind && giver->is_open)
            continue;
        card->is_recalled = true;
        giver->load--;
        taker->load++;
    }
}

size_t dealer_step(struct dealer *dealer, struct hand *const *hands, size_t count)
{
    size_t waiting = 0;
    count_loads(dealer, hands, count);
    for (struct card *card = dealer->cards; card < dealer->cards + dealer->sweep->n_trials;
         card++) {
        if (card->place != CARD_UNDEALT && !card->is_recalled)
            continue;
        /* One that is on its way back is counted where it will go. */
        struct hand *taker = find_idlest(hands, count);
        if (taker && !card->is_recalled)
            give(card, taker);
        if (taker)
            taker->load++;
        waiting += !taker;
    }
    recall_surplus(dealer, hands, count);
    for (size_t i = 0; i < count; i++)
        waiting += hands[i]->load - MIN(hands[i]->load, hands[i]->lanes);
    return waiting;
}

static void add_unwanted(const struct dealer *dealer, const struct hand *hand,
                         const uint32_t *numbers, size_t count, struct pool *pool, Dt__Deal *deal)
{
    for (size_t i = 0; i < count; i++) {
        const struct card *card = dealer_card(dealer, numbers[i]);
        if (card && card->holder && card->holder != hand && card->place != CARD_HOME)
            POOL_APPEND(pool, deal->unwanted, deal->n_unwanted, numbers[i]);
    }
}

Dt__Deal *dealer_deal(const struct dealer *dealer, const struct hand *hand, const Dt__Hand *told,
                      struct pool *pool)
{
    Dt__Deal *deal = NEW_MESSAGE(pool, deal);
    for (size_t i = 0; i < dealer->sweep->n_trials; i++) {
        const struct card *card = &dealer->cards[i];
        uint32_t number = dealer->sweep->trials[i]->number;
        if (card->place == CARD_HOME)
            POOL_APPEND(pool, deal->home, deal->n_home, number);
        else if (card->holder == hand && !card->is_recalled && !card->lacks_save)
            POOL_APPEND(pool, deal->trials, deal->n_trials, number);
        if (card->holder == hand && card->is_trailing && card->place == CARD_BEGUN)
            POOL_APPEND(pool, deal->trailing, deal->n_trailing, number);
    }
    add_unwanted(dealer, hand, told->begun, told->n_begun, pool, deal);
    add_unwanted(dealer, hand, told->ended, told->n_ended, pool, deal);
    return deal;
}

size_t dealer_count(const struct dealer *dealer, const struct hand *holder, enum card_place place)
{
    size_t count = 0;
    for (size_t i = 0; i < dealer->sweep->n_trials; i++)
        count += dealer->cards[i].place == place && (!holder || dealer->cards[i].holder == holder);
    return count;
}
