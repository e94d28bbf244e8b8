#include "coordinator/supervise/internal.h"

#include <math.h>

#include "coordinator/ui/say.h"
#include "proto/job_state.h"

struct handout {
    const Dt__JobSpec *spec;
    struct nodes nodes;
    struct post *posts;
};

static int steer_node(struct node *node, void *context, struct dt_err *err)
{
    const struct handout *handout = context;
    size_t at = 0;
    while (handout->nodes.items[at] != node)
        at++;
    Dt__Allowance allowance = allowance_for(&node->machine, &handout->posts[at]);
    Dt__Steering steering = DT__STEERING__INIT;
    steering.run_id = (char *)job_run_id(handout->spec);
    steering.allowance = &allowance;
    const Dt__Standing *standing = node_call(node, "Steer", &steering, node->patience_ms, err);
    if (!standing)
        return dt_wrap(err, "giving it its allowance");
    if (handout->spec->policy && handout->spec->policy->idle_timeout_ms &&
        node->machine.provider->bills && !standing->can_release)
        say_warning(
            "node %u cannot end its own billing, so `dtrain destroy` it when the job is over",
            node->machine.index);
    return 0;
}

/* By any job that this one has replaced. */
static void count_spending(struct world *world, struct nodes nodes)
{
    AUTO(book_close) struct book book;
    book_begin(&book, world->spec->policy->run_id);
    nodes_read_books(nodes);
    for (size_t i = 0; i < nodes.count; i++)
        book_merge(&book, nodes.items[i]->book);
    world->spent = book_total(&book) + book_doubt(&book);
    for (size_t i = 0; i < nodes.count; i++)
        world->posts[i]->spent = bill_total(book_bill(&book, nodes.items[i]->machine.id));
}

int allowances_hand_out(const Dt__JobSpec *spec, struct nodes nodes, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct handout handout = {spec, nodes, POOL_NEW(&pool, struct post, nodes.count)};
    struct world world = {.spec = spec,
                          .posts = POOL_NEW(&pool, struct post *, nodes.count),
                          .post_count = nodes.count};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct offer *terms = &nodes.items[i]->machine.terms;
        world.posts[i] = &handout.posts[i];
        handout.posts[i] = (struct post){.borrowed = true,
                                         .position = (int)i,
                                         .price = fmax(terms->price_per_hour, 0),
                                         .disk_price = fmax(terms->disk_price_per_hour, 0),
                                         .price_per_gb_out = fmax(terms->upload_price_per_gb, 0)};
    }
    if (spec->policy && spec->policy->budget > 0)
        count_spending(&world, nodes);
    if (spec->policy)
        budget_share(&world, 0);
    nodes_each(nodes, steer_node, &handout);
    return nodes_report(nodes, err);
}
