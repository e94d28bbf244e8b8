/* The dealer against made-up nodes, which hear late, work at their own pace, and are lost. */
#include "coordinator/sweep/dealer.h"

#include "tests/unit/unit.h"

enum {
    TRIALS = 40,
    NODES = 4,
    SEEDS = 300,
    MOST_ROUNDS = 20000
};

struct made_up_node {
    struct hand hand;
    uint32_t lanes;
    enum card_place places[TRIALS + 1]; /* by number */
};

struct table {
    struct dealer dealer;
    struct made_up_node nodes[NODES];
    struct hand *hands[NODES];
    int starts[TRIALS + 1], losses[TRIALS + 1];
    unsigned seed;
};

static struct table *lay_table(unsigned seed)
{
    struct table *table = POOL_NEW(&pool, struct table, 1);
    Dt__Sweep *sweep = NEW_MESSAGE(&pool, sweep);
    for (uint32_t number = 1; number <= TRIALS; number++) {
        POOL_APPEND(&pool, sweep->trials, sweep->n_trials, NEW_MESSAGE(&pool, trial));
        sweep->trials[number - 1]->number = number;
    }
    table->dealer = dealer_new(&pool, sweep);
    table->seed = seed;
    for (uint32_t i = 0; i < NODES; i++) {
        table->nodes[i] = (struct made_up_node){.hand.is_open = true, .lanes = 1 + i % 2};
        table->hands[i] = &table->nodes[i].hand;
    }
    return table;
}

static Dt__Hand *tell(const struct made_up_node *node, struct pool *own)
{
    Dt__Hand *told = NEW_MESSAGE(own, hand);
    told->lanes = node->lanes;
    for (uint32_t number = 1; number <= TRIALS; number++) {
        if (node->places[number] == CARD_DEALT)
            POOL_APPEND(own, told->waiting, told->n_waiting, number);
        else if (node->places[number] == CARD_BEGUN)
            POOL_APPEND(own, told->begun, told->n_begun, number);
        else if (node->places[number] == CARD_ENDED)
            POOL_APPEND(own, told->ended, told->n_ended, number);
    }
    return told;
}

static void steer(struct table *table, struct made_up_node *node)
{
    AUTO(pool_free) struct pool own = {0};
    const Dt__Deal *deal = dealer_deal(&table->dealer, &node->hand, tell(node, &own), &own);
    for (size_t number = 1; number <= TRIALS; number++)
        if (node->places[number] == CARD_DEALT)
            node->places[number] = CARD_UNDEALT;
    for (size_t i = 0; i < deal->n_trials; i++)
        node->places[deal->trials[i]] = MAX(node->places[deal->trials[i]], CARD_DEALT);
    for (size_t i = 0; i < deal->n_home; i++)
        node->places[deal->home[i]] = CARD_UNDEALT;
    assert_int_equal(deal->n_unwanted, 0);
    dealer_hear(&table->dealer, &node->hand, tell(node, &own));
}

static void work(struct table *table, struct made_up_node *node, bool ends_one)
{
    uint32_t busy = 0;
    for (size_t number = 1; number <= TRIALS; number++) {
        if (node->places[number] == CARD_BEGUN && ends_one) {
            node->places[number] = CARD_ENDED;
            ends_one = false;
        }
        busy += node->places[number] == CARD_BEGUN;
    }
    for (size_t number = 1; number <= TRIALS && busy < node->lanes; number++) {
        if (node->places[number] == CARD_DEALT) {
            node->places[number] = CARD_BEGUN;
            table->starts[number]++;
            busy++;
        }
    }
}

static void replace(struct table *table, struct made_up_node *node)
{
    for (size_t number = 1; number <= TRIALS; number++)
        table->losses[number] += node->places[number] >= CARD_BEGUN &&
                                 table->dealer.cards[number - 1].place != CARD_HOME;
    dealer_give_up(&table->dealer, &node->hand);
    *node = (struct made_up_node){.hand.is_open = true, .lanes = node->lanes};
}

static void bring_home(struct table *table)
{
    for (struct card *card = table->dealer.cards; card < table->dealer.cards + TRIALS; card++)
        if (card->place == CARD_ENDED)
            *card = (struct card){.place = CARD_HOME};
}

TEST(a_trial_runs_twice_only_if_its_node_was_lost)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        struct table *table = lay_table(seed);
        for (int round = 0; dealer_count(&table->dealer, NULL, CARD_HOME) < TRIALS; round++) {
            struct made_up_node *node = &table->nodes[rand_r(&table->seed) % NODES];
            int chance = rand_r(&table->seed) % 100;
            assert_in_range(round, 0, MOST_ROUNDS);
            if (chance < 1)
                replace(table, node);
            else if (chance < 40)
                steer(table, node);
            else if (chance < 50)
                bring_home(table);
            else
                work(table, node, chance < 70);
            dealer_step(&table->dealer, table->hands, NODES);
        }
        for (size_t number = 1; number <= TRIALS; number++)
            if (table->starts[number] != 1 + table->losses[number])
                fail_msg("seed %u: trial %zu began %d times", seed, number, table->starts[number]);
    }
}

TEST(the_fast_nodes_take_over_all_that_a_stuck_one_has_not_begun)
{
    struct table *table = lay_table(0);
    for (int round = 0; round < 10 * TRIALS; round++) {
        for (size_t i = 0; i < NODES; i++) {
            steer(table, &table->nodes[i]);
            work(table, &table->nodes[i], i != 0);
        }
        bring_home(table);
        dealer_step(&table->dealer, table->hands, NODES);
    }
    assert_int_equal(dealer_count(&table->dealer, NULL, CARD_HOME), TRIALS - 1);
}

RUN_TESTS(CASE(a_trial_runs_twice_only_if_its_node_was_lost),
          CASE(the_fast_nodes_take_over_all_that_a_stuck_one_has_not_begun))
