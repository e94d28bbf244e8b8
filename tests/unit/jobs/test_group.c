/* The lead and its members, on a fake clock and a network that a seed makes hostile. */
#include "tests/unit/unit.h"

#include "agent/group/failure.h"
#include "agent/group/lead.h"
#include "agent/group/member.h"
#include "common/env.h"

enum {
    MOST_NODES = 6,
    MOST_IN_FLIGHT = 4096,
    MOST_ATTEMPTS = 512,
    STEP_MS = 50,
    SEEDS = 3000
};

#define FAULTS_END_MS SECONDS(90)

static struct group_limits limits = {3, SECONDS(120), SECONDS(6),
                                     .mesh = DT__MESH_MODE__MESH_UNASKED};

struct node {
    bool up;
    int64_t boots_at, cut_until, next_beat;
    struct member member, stored;
    bool has_stored;
    uint32_t workers;
    /* What its processes are really doing. */
    enum {
        NOTHING,
        SETUP,
        WORKING
    } doing;
    int64_t done_at;
    uint32_t running_attempt, finished_attempt;
    bool is_blocked;
    int64_t probed_at; /* 0 unless a probe is under way */
};

struct packet {
    int64_t arrives_at;
    size_t node;
    bool to_lead;
    struct report report;
    struct order order;
    Dt__FailureKind kind; /* the parts of a failure that decisions rest on */
    uint32_t attempt;
    bool secondary;
};

struct world {
    uint64_t seed, random;
    int64_t now;
    size_t count;
    unsigned loss_percent, crash_in, fail_in; /* per step: one in so many, or never if 0 */
    bool disk_is_full;
    struct node nodes[MOST_NODES];
    struct lead lead;
    struct member_state members[MOST_NODES];
    struct order stored_decision;
    struct packet packets[MOST_IN_FLIGHT];
    size_t in_flight;
    unsigned starts[MOST_ATTEMPTS][MOST_NODES], worker_failures;
};

static struct world world;

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("%s at %lld ms; replay with DTRAIN_SEED=%llu", #condition,                    \
                     (long long)world.now, (unsigned long long)world.seed);                        \
    } while (0)

static unsigned below(unsigned limit)
{
    world.random = world.random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(world.random >> 33) % limit;
}

static bool fault(unsigned one_in)
{
    return one_in && world.now < FAULTS_END_MS && below(one_in) == 0;
}

static void transmit(struct packet packet, const struct failure *failure)
{
    packet.kind = failure->kind;
    packet.attempt = failure->attempt;
    packet.secondary = failure->secondary;
    bool hostile = world.now < FAULTS_END_MS;
    if (world.now < world.nodes[packet.node].cut_until ||
        (hostile && below(100) < world.loss_percent))
        return;
    for (int copies = fault(10) ? 2 : 1; copies-- && world.in_flight < MOST_IN_FLIGHT;) {
        packet.arrives_at = world.now + (fault(20) ? below(8000) : below(100));
        world.packets[world.in_flight++] = packet;
    }
}

static void send_report(size_t index)
{
    const struct member *member = &world.nodes[index].member;
    if (index != 0 && member_needs_lead(member, world.now))
        transmit((struct packet){.node = index, .to_lead = true, .report = member->report},
                 &member->failure);
}

static void send_orders(void)
{
    for (size_t i = 1; i < world.count; i++)
        transmit((struct packet){.node = i, .order = lead_order_for(&world.lead, i)},
                 &world.lead.cause);
}

static bool needs_mesh(void)
{
    bool any_blocked = false;
    for (size_t i = 0; i < world.count; i++)
        any_blocked |= world.nodes[i].is_blocked;
    return world.count > 1 && (limits.mesh == DT__MESH_MODE__MESH_ON ||
                               (limits.mesh != DT__MESH_MODE__MESH_UNASKED && any_blocked));
}

/* The barrier's promises are checked at the moment that workers start. */
static void start_workers(size_t index)
{
    struct node *node = &world.nodes[index];
    const struct order *order = &node->member.order;
    CHECK(order->attempt < MOST_ATTEMPTS);
    CHECK(world.starts[order->attempt][index]++ == 0);
    uint32_t before = 0, total = 0;
    for (size_t i = 0; i < world.count; i++) {
        const struct node *other = &world.nodes[i];
        CHECK(other->stored.report.prepared);
        CHECK(other->doing != WORKING || other->running_attempt == order->attempt);
        before += i < index ? other->workers : 0;
        total += other->workers;
    }
    CHECK(order->first_rank == before && order->world_size == total);
    CHECK(order->mesh == needs_mesh());
    node->doing = WORKING;
    node->running_attempt = order->attempt;
    node->done_at = world.now + SECONDS(5) + below(SECONDS(10));
}

static void step_member(size_t index, struct member_event event)
{
    struct node *node = &world.nodes[index];
    struct member_actions actions = member_step(&node->member, event, world.now);
    if (actions.changed) {
        node->stored = node->member;
        node->has_stored = true;
        send_report(index);
    }
    CHECK(node->doing == NOTHING || (!actions.prepare && !actions.start_workers));
    if (actions.prepare) {
        node->doing = SETUP;
        node->done_at = world.now + below(SECONDS(10));
    }
    if (actions.probe)
        node->probed_at = world.now + 1 + below(SECONDS(3));
    if (actions.start_workers)
        start_workers(index);
    if (actions.stop)
        node->done_at = world.now + below(SECONDS(4));
}

static void advance(size_t index, struct member_event event)
{
    step_member(index, event);
    for (bool decided = index == 0; decided;) {
        const struct member *own = &world.nodes[0].member;
        struct order order = lead_order_for(&world.lead, 0);
        step_member(0,
                    (struct member_event){MEMBER_ORDERED, &order, &world.lead.cause, .workers = 0});
        lead_hear(&world.lead, 0, &own->report, &own->failure, world.now);
        if ((decided = lead_step(&world.lead, world.now))) {
            if (!world.disk_is_full)
                world.stored_decision = world.lead.order;
            send_orders();
        }
    }
}

static void boot(size_t index)
{
    struct node *node = &world.nodes[index];
    node->up = true;
    node->probed_at = 0;
    member_init(&node->member, limits, (uint32_t)index, world.now);
    if (node->has_stored) {
        node->member.report = node->stored.report;
        node->member.order = node->stored.order;
        node->member.failure = node->stored.failure;
        member_resume(&node->member, world.now);
    }
    if (index == 0) {
        for (size_t i = 0; i < world.count; i++)
            world.members[i] = (struct member_state){.node = (uint32_t)i};
        lead_init(&world.lead, limits, world.members, world.count, world.now);
        if (world.stored_decision.attempt)
            lead_resume(&world.lead, &world.stored_decision, &(struct failure){0});
    }
    advance(index, (struct member_event){.kind = MEMBER_TICK});
}

static void run_processes(size_t index)
{
    struct node *node = &world.nodes[index];
    if (node->doing == WORKING && !node->member.stopping && fault(world.fail_in)) {
        struct failure failure = {.kind = DT__FAILURE_KIND__FAILURE_EXIT,
                                  .attempt = node->running_attempt,
                                  .secondary = below(3) == 0,
                                  .at = world.now};
        world.worker_failures++;
        advance(index, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
    }
    if (node->probed_at && world.now >= node->probed_at) {
        node->probed_at = 0;
        advance(index, (struct member_event){.kind = MEMBER_PROBED,
                                             .blocked = node->is_blocked ? "node 0" : NULL});
    }
    if (node->doing == NOTHING || world.now < node->done_at)
        return;
    struct member_event event = {.kind = node->doing == SETUP ? MEMBER_PREPARED : MEMBER_IDLE,
                                 .workers = node->workers};
    if (node->doing == WORKING && !node->member.stopping && !node->member.failure.kind)
        node->finished_attempt = node->running_attempt;
    node->doing = NOTHING;
    advance(index, event);
}

static void step_node(size_t index)
{
    struct node *node = &world.nodes[index];
    if (!node->up && world.now >= node->boots_at)
        boot(index);
    if (node->up && fault(world.crash_in)) {
        node->up = false;
        node->doing = NOTHING;
        node->boots_at = world.now + below(SECONDS(15));
    }
    if (!node->up)
        return;
    if (index != 0 && fault(world.crash_in))
        node->cut_until = world.now + below(SECONDS(15));
    run_processes(index);
    if (world.now >= node->next_beat) {
        node->next_beat = world.now + HEARTBEAT_MS;
        advance(index, (struct member_event){.kind = MEMBER_TICK});
        index == 0 ? send_orders() : send_report(index);
    }
}

static void deliver(void)
{
    static struct failure failure;
    for (size_t i = 0; i < world.in_flight;) {
        struct packet packet = world.packets[i];
        if (packet.arrives_at > world.now) {
            i++;
            continue;
        }
        world.packets[i] = world.packets[--world.in_flight];
        failure.kind = packet.kind;
        failure.attempt = packet.attempt;
        failure.secondary = packet.secondary;
        failure.at = world.now;
        if (packet.to_lead && world.nodes[0].up) {
            lead_hear(&world.lead, packet.node, &packet.report, &failure, world.now);
            advance(0, (struct member_event){.kind = MEMBER_TICK});
        } else if (!packet.to_lead && world.nodes[packet.node].up) {
            advance(packet.node,
                    (struct member_event){MEMBER_ORDERED, &packet.order, &failure, .workers = 0});
        }
    }
}

static void begin(uint64_t seed, size_t count)
{
    memset(&world, 0, sizeof world);
    limits.mesh = DT__MESH_MODE__MESH_UNASKED;
    world.seed = world.random = seed;
    world.count = count ? count : 1 + below(MOST_NODES);
    for (size_t i = 0; i < world.count; i++) {
        world.nodes[i].workers = 1 + below(8);
        world.nodes[i].boots_at = below(SECONDS(20));
    }
}

static bool has_ended(size_t index)
{
    const struct node *node = &world.nodes[index];
    return node->up && job_state_is_final(member_job_state(&node->member));
}

static void step(void)
{
    world.now += STEP_MS;
    for (size_t i = 0; i < world.count; i++)
        step_node(i);
    deliver();
}

static void run_to_the_end(size_t nodes_expected)
{
    for (size_t ended = 0; ended < nodes_expected; step()) {
        CHECK(world.now < MINUTES(10));
        for (ended = 0; ended < nodes_expected && has_ended(ended);)
            ended++;
    }
}

static void run_until_working(void)
{
    for (size_t i = 0; i < world.count; i++)
        while (world.nodes[i].doing != WORKING)
            step();
    for (size_t i = 0; i < world.count; i++)
        world.nodes[i].done_at = MINUTES(5);
}

static Dt__JobState simulate(uint64_t seed)
{
    begin(seed, 0);
    world.loss_percent = below(40);
    world.crash_in = below(2) ? 0 : 500 + below(2000);
    world.fail_in = below(2) ? 0 : 100 + below(1000);
    world.disk_is_full = below(10) == 0;
    limits.mesh = below(DT__MESH_MODE__MESH_OFF);
    world.nodes[below(MOST_NODES)].is_blocked = true;
    run_to_the_end(world.count);

    Dt__JobState outcome = member_job_state(&world.nodes[0].member);
    for (size_t i = 0; i < world.count; i++) {
        CHECK(world.nodes[i].doing == NOTHING);
        CHECK(member_job_state(&world.nodes[i].member) == outcome);
        if (outcome == DT__JOB_STATE__JOB_SUCCEEDED)
            CHECK(world.nodes[i].finished_attempt == world.nodes[0].finished_attempt &&
                  world.nodes[i].finished_attempt == world.nodes[i].running_attempt);
    }
    CHECK(world.lead.order.restarts <= MIN(limits.max_restarts, world.worker_failures));
    CHECK(outcome == DT__JOB_STATE__JOB_SUCCEEDED || world.worker_failures > limits.max_restarts);
    return outcome;
}

TEST(the_barrier_holds_under_seeded_faults)
{
    if (env_own("DTRAIN_SEED")) {
        simulate(strtoull(env_own("DTRAIN_SEED"), NULL, 10));
        return;
    }
    unsigned failed = 0, interrupted = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        failed += simulate(seed) == DT__JOB_STATE__JOB_FAILED;
        interrupted += world.lead.order.attempt > world.lead.order.restarts + 1;
    }
    /* Otherwise the faults were too mild to prove anything. */
    assert_in_range(failed, SEEDS / 50, SEEDS / 2);
    assert_true(interrupted > SEEDS / 10);
}

TEST(a_timeout_names_who_is_missing)
{
    begin(1, 3);
    world.nodes[2].boots_at = NEVER;
    run_to_the_end(2);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(member_job_state(&world.nodes[i].member), DT__JOB_STATE__JOB_FAILED);
    assert_string_equal(world.lead.cause.detail,
                        "the barrier timed out after 2m: node 2 has not reached the lead");
    assert_int_equal(world.starts[1][0] + world.starts[1][1], 0);
}

static void report_failure(size_t index, bool secondary)
{
    struct failure failure = {.kind = DT__FAILURE_KIND__FAILURE_EXIT,
                              .attempt = 1,
                              .secondary = secondary,
                              .at = world.now};
    advance(index, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
}

static void begin_calm_run(void)
{
    begin(1, 3);
    world.now = FAULTS_END_MS;
    run_until_working();
}

TEST(a_late_cause_outranks_an_early_effect)
{
    begin_calm_run();
    report_failure(0, true);
    for (int64_t until = world.now + SECONDS(2); world.now < until;)
        step();
    report_failure(2, false);
    while (world.lead.order.attempt == 1)
        step();
    assert_false(world.lead.cause.secondary);
    assert_int_equal(world.lead.order.restarts, 1);
}

TEST(a_lost_node_is_blamed_for_its_peers_errors_and_costs_no_restart)
{
    begin_calm_run();
    world.nodes[2].cut_until = NEVER;
    report_failure(0, true);
    while (world.lead.order.attempt == 1)
        step();
    assert_string_equal(failure_summary(&pool, &world.lead.cause),
                        "node 2 dropped out: it was silent for 6s");
    assert_int_equal(world.lead.order.restarts, 0);
    run_to_the_end(3);
    assert_contains(member_cause(&world.nodes[2].member)->detail, "heard nothing from the lead");
}

TEST(a_short_silence_restarts_nothing)
{
    begin_calm_run();
    world.nodes[1].cut_until = world.now + SECONDS(4);
    run_to_the_end(3);
    assert_int_equal(world.lead.order.attempt, 1);
    assert_int_equal(world.lead.order.outcome, DT__JOB_STATE__JOB_SUCCEEDED);
}

TEST(stopping_any_member_stops_the_job)
{
    begin_calm_run();
    advance(2, (struct member_event){.kind = MEMBER_STOP});
    run_to_the_end(3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(member_job_state(&world.nodes[i].member), DT__JOB_STATE__JOB_STOPPED);
}

TEST(a_closed_network_fails_a_job_whose_mesh_is_off)
{
    begin(1, 3);
    limits.mesh = DT__MESH_MODE__MESH_OFF;
    world.nodes[2].is_blocked = true;
    run_to_the_end(3);
    assert_contains(failure_summary(&pool, &world.lead.cause),
                    "would fail without it: node 2 cannot reach node 0");
    assert_int_equal(world.starts[1][0] + world.starts[1][1] + world.starts[1][2], 0);
}

RUN_TESTS(CASE(a_closed_network_fails_a_job_whose_mesh_is_off),
          CASE(the_barrier_holds_under_seeded_faults), CASE(a_timeout_names_who_is_missing),
          CASE(a_late_cause_outranks_an_early_effect),
          CASE(a_lost_node_is_blamed_for_its_peers_errors_and_costs_no_restart),
          CASE(a_short_silence_restarts_nothing), CASE(stopping_any_member_stops_the_job))
