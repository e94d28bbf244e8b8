#include "coordinator/supervise/internal.h"

#include <math.h>

#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

struct handout {
    const Dt__JobSpec *spec;
    struct nodes nodes;
    struct node_facts *facts;
};

static int steer_node(struct node *node, void *context, struct dt_err *err)
{
    const struct handout *handout = context;
    size_t at = 0;
    while (handout->nodes.items[at] != node)
        at++;
    Dt__BudgetShare share = budget_share_for(&node->machine, &handout->facts[at]);
    Dt__Steering steering = DT__STEERING__INIT;
    steering.run_id = (char *)job_run_id(handout->spec);
    steering.share = &share;
    const Dt__SteerReply *reply = node_call(node, "Steer", &steering, node->patience_ms, err);
    if (!reply)
        return dt_wrap(err, "giving it its share of the budget");
    if (handout->spec->policy && handout->spec->policy->idle_timeout_ms &&
        node->machine.provider->bills && !reply->can_release)
        say_warning(
            "node %u cannot end its own billing, so `dtrain destroy` it when the job is over",
            node->machine.index);
    return 0;
}

/* By any job that this one has replaced. */
static void count_spending(struct world *world, struct nodes nodes)
{
    AUTO(ledger_close) struct ledger ledger;
    ledger_begin(&ledger, world->spec->policy->run_id);
    nodes_read_ledgers(nodes);
    for (size_t i = 0; i < nodes.count; i++)
        ledger_merge(&ledger, nodes.items[i]->ledger);
    world->spent = ledger_total(&ledger) + ledger_doubt(&ledger);
    for (size_t i = 0; i < nodes.count; i++)
        world->nodes[i]->spent = bill_total(ledger_bill(&ledger, nodes.items[i]->machine.id));
}

int budget_shares_hand_out(const Dt__JobSpec *spec, struct nodes nodes, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct handout handout = {spec, nodes, POOL_NEW(&pool, struct node_facts, nodes.count)};
    struct world world = {.spec = spec,
                          .nodes = POOL_NEW(&pool, struct node_facts *, nodes.count),
                          .node_count = nodes.count};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct offer *terms = &nodes.items[i]->machine.terms;
        world.nodes[i] = &handout.facts[i];
        handout.facts[i] =
            (struct node_facts){.borrowed = true,
                                .position = (int)i,
                                .price = fmax(terms->price_per_hour, 0),
                                .disk_price = fmax(terms->disk_price_per_hour, 0),
                                .price_per_gb_out = fmax(terms->upload_price_per_gb, 0)};
    }
    if (spec->policy && spec->policy->budget > 0)
        count_spending(&world, nodes);
    if (spec->policy)
        budget_divide(&world, 0);
    nodes_each(nodes, steer_node, &handout);
    return nodes_report(nodes, err);
}
