#include "coordinator/cluster/await.h"

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/ui/say.h"

#define FIRST_POLL_MS SECONDS(1)
#define LONGEST_POLL_MS SECONDS(10)
#define REMINDER_MS SECONDS(60)
#define ROUTINE_WAIT_MS MINUTES(3)
#define KEY_DELAY_MS MINUTES(3) /* a new machine may refuse our key for a while */

/* What is remembered of a machine from one listing to the next. */
struct watch {
    struct machine machine; /* as first seen */
    const char *last_news;
    struct silence silence;
    int64_t told_at, refused_since;
    bool ready;
};

struct boot_wait {
    struct cluster *cluster;
    struct patience patience;
    struct renter *renter;
    int setbacks;
    int64_t began_at;
    struct watch *watches;
    size_t watch_count;
};

static struct watch *watch_of(struct boot_wait *waiting, const struct node *node)
{
    for (size_t i = 0; i < waiting->watch_count; i++)
        if (text_equal(waiting->watches[i].machine.id, node->machine.id))
            return &waiting->watches[i];
    POOL_APPEND(&waiting->cluster->pool, waiting->watches, waiting->watch_count,
                ((struct watch){.machine = node->machine, .last_news = ""}));
    return &waiting->watches[waiting->watch_count - 1];
}

static int reach(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    node->hurried = !node->machine.used; /* the next round comes soon enough */
    int result = node->status ? 0 : node_survey(node, false, err);
    node->hurried = false;
    if (result < 0 || !node_is_outdated(node) || node_has_active_job(node))
        return result;
    node->status = NULL;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, false, err);
}

/* So that the command's own renter knows each slot's latest request. */
static void hand_over(const struct renter *from, struct renter *to)
{
    strings_add_all(&to->cluster->pool, &to->tags, from->tags.items, from->tags.count);
    to->unsettled |= from->unsettled;
    size_t at = 0;
    while (at < to->vacancy_count && to->vacancies[at].index != from->vacancies[0].index)
        at++;
    if (at == to->vacancy_count)
        renter_add_vacancy(to, from->vacancies[0].index);
    to->vacancies[at] = from->vacancies[0];
}

/* Rents into the slot, unless the machine was only a duplicate. Leaves a new listing. */
static int replace(struct boot_wait *waiting, struct node *node, struct dt_err *err)
{
    struct cluster *cluster = waiting->cluster;
    AUTO(io_close) int lock = waiting->renter ? -1 : cluster_lock(cluster->name, err);
    if (!waiting->renter && lock < 0)
        return -1;
    struct machine judged = node->machine;
    /* While we waited for the lock, a `destroy` may have ended the machine or the whole cluster. */
    if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    if (!(node = cluster_find(cluster, judged.id)) || node->machine.used)
        return 0;
    node->machine.state = judged.state;
    node->machine.detail = judged.detail;

    struct renter renter = {.cluster = cluster, .setbacks = &waiting->setbacks};
    bool needs_successor = !node_is_duplicate(cluster, node);
    uint32_t index = judged.index;
    renter_add_vacancy(&renter, index);
    if (renter_discard(&renter, node, err) < 0 || cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    if (!needs_successor)
        return 0;
    if (waiting->renter && waiting->renter->takes_no_substitute)
        return dt_fail(err, DT_EFAILED, "the same command again", "node %u did not come up: %s",
                       index, judged.detail ? judged.detail : machine_state_name(judged.state));
    int result = renter_succeed(&renter, &judged, err) < 0 ? -1 : renter_fill(&renter, err);
    if (waiting->renter) {
        hand_over(&renter, waiting->renter);
    } else if (result < 0 && err->code == DT_ENOTFOUND) {
        /* The same command again would find no machine to replace, and it takes no filters. */
        dt_err_hint(err, "`dtrain rent` another, with looser filters or a higher --max-price");
    }
    return result < 0 ? dt_wrap(err, "replacing node %u", index) : 0;
}

static bool has_lasted(int64_t *since, bool holds, int64_t limit_ms)
{
    *since = !holds ? 0 : *since ? *since : clock_ms();
    return holds && clock_ms() - *since >= limit_ms;
}

/* Returns whether the node can still be expected. May declare its host bad. */
static bool assess(struct boot_wait *waiting, struct node *node)
{
    struct machine *machine = &node->machine;
    struct watch *watch = watch_of(waiting, node);
    const struct provider_ops *ops = machine->provider;
    bool offline = machine->state == MACHINE_OFFLINE;
    const char *why_bad = host_judge_silence(&watch->silence, machine, node->err.code,
                                             waiting->patience.node_timeout_ms);
    if (why_bad && node_is_new(node)) {
        machine->state = MACHINE_BAD_HOST;
        machine->detail = why_bad;
    }
    if (machine->state != MACHINE_RUNNING) {
        dt_err_hint(&node->err, "start it at %s, or `dtrain destroy --node %u --discard`",
                    ops->name, machine->index);
        return offline || machine->state == MACHINE_BOOTING || node_is_new(node);
    }
    bool refused = ops->authorize && node->err.code == DT_EDENIED;
    if (refused && !watch->refused_since)
        ops->authorize(node->provider, machine, &(struct dt_err){0});
    if (has_lasted(&watch->refused_since, refused, KEY_DELAY_MS))
        return false;
    return refused || dt_err_is_transient(&node->err);
}

const char *node_describe_wait(const struct machine *machine, const struct dt_err *last_call,
                               int64_t waited_ms)
{
    bool is_routine = machine->provider->bills && !machine->used &&
                      machine->state == MACHINE_RUNNING && last_call->code == DT_EUNAVAILABLE &&
                      waited_ms < ROUTINE_WAIT_MS;
    return is_routine ? "its SSH server is starting" : last_call->msg;
}

static void tell_news(struct boot_wait *waiting, const struct node *node)
{
    struct pool *pool = &waiting->cluster->pool;
    struct watch *watch = watch_of(waiting, node);
    const char *elapsed = pool_string(pool, format_duration(clock_ms() - waiting->began_at).text);
    if (!node->failed && !watch->ready && *watch->last_news)
        say("%s is ready after %s", node_name(pool, node), elapsed);
    watch->ready = !node->failed;
    const char *news = node_describe_wait(
        &node->machine, &node->err, watch->silence.since ? clock_ms() - watch->silence.since : 0);
    if (!node->failed ||
        (text_equal(news, watch->last_news) && clock_ms() - watch->told_at < REMINDER_MS))
        return;
    say("waiting for %s [%s]: %s", node_name(pool, node), elapsed, news);
    watch->last_news = pool_string(pool, news);
    watch->told_at = clock_ms();
}

static struct node *find_useless(struct cluster *cluster, struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (node_is_dud(nodes.items[i]) || node_is_duplicate(cluster, nodes.items[i]))
            return nodes.items[i];
    return NULL;
}

/* Returns 1 if all are ready, and 0 to go on waiting. */
static int look_once(struct boot_wait *waiting, struct nodes nodes, struct dt_err *err)
{
    size_t missing = nodes_each(nodes, reach, NULL);
    bool late = clock_ms() - waiting->began_at >= waiting->patience.overall_ms, hopeless = false;
    for (size_t i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        hopeless = hopeless || (node->failed && !assess(waiting, node));
        if (node->failed && late)
            dt_err_prefix(&node->err, "not there after %s",
                          format_duration(waiting->patience.overall_ms).text);
        else if (!hopeless)
            tell_news(waiting, node);
    }
    return missing == 0 ? 1 : late || hopeless ? nodes_report(nodes, err) : 0;
}

/* Returns 1 if a machine that was awaited is only missing from this listing. One that has ended is
 * an error, as the job would otherwise start on fewer nodes than were rented for it. */
static int miss_any(struct boot_wait *waiting, struct dt_err *err)
{
    for (size_t i = 0; i < waiting->watch_count; i++) {
        const struct machine *machine = &waiting->watches[i].machine;
        struct provider *provider = cluster_provider(waiting->cluster, machine->provider);
        if (!provider->ops->trace || cluster_has_slot(waiting->cluster, machine->index))
            continue;
        if (provider->ops->trace(provider, machine, err) < FATE_ENDED) {
            if (clock_left(waiting->began_at + waiting->patience.overall_ms))
                return 1;
            dt_err_set(err, DT_ETIMEOUT, NULL, "%s no longer lists it", provider->ops->name);
        }
        if (!*err->hint)
            dt_err_hint(err, "`dtrain rent` another, or the same command to go on without it");
        return dt_wrap(err, "node %u has gone", machine->index);
    }
    return 0;
}

int cluster_await(struct cluster *cluster, int64_t index, struct patience patience,
                  struct renter *renter, struct nodes *ready, struct dt_err *err)
{
    struct boot_wait waiting = {cluster, patience, renter, .began_at = clock_ms()};
    bool bills = cluster_bills(cluster);
    for (int64_t pause_ms = FIRST_POLL_MS;;) {
        if (renter && !renter_is_full(renter) && renter_fill(renter, err) < 0)
            return -1;
        int missed = miss_any(&waiting, err);
        if (missed < 0 || (!missed && cluster_select(cluster, index, ready, err) < 0))
            return -1;
        if (!missed) {
            struct node *useless = find_useless(cluster, *ready);
            int result =
                useless ? replace(&waiting, useless, err) : look_once(&waiting, *ready, err);
            if (result != 0)
                return MIN(result, 0);
            if (useless || find_useless(cluster, *ready))
                continue;
        }
        if (interrupt_pause(pause_ms, err) < 0)
            return -1;
        pause_ms = bills ? MIN(pause_ms + pause_ms / 4, LONGEST_POLL_MS) : pause_ms;
        /* One listing covers every node, and one that fails loses nothing that we knew. */
        if (bills && cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0 && !dt_err_is_transient(err))
            return -1;
    }
}

static int mark_used(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    const struct provider_ops *ops = node->machine.provider;
    if (!ops->mark_used)
        return 0;
    if (!node->machine.used && ops->mark_used(node->provider, &node->machine, err) < 0)
        return dt_wrap(err, "labelling it as in use");
    node->machine.used = true;
    return 0;
}

int nodes_mark_used(struct nodes nodes, struct dt_err *err)
{
    nodes_each(nodes, mark_used, NULL);
    return nodes_report(nodes, err);
}
