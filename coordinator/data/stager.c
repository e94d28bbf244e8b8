#include "coordinator/data/stager.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/members.h"
#include "coordinator/data/plan.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "storage/data_set.h"
#include "storage/stage_steps.h"

enum {
    MOST_PEERS = 4
};

struct stager {
    const Dt__StoredData *plan;
    struct store **stores; /* for each set that has one */
    struct progress progress;
    struct monitor uploading; /* held by the one node that the laptop is sending to */

    struct monitor lock;
    struct pool pool;
    Dt__Member **holders;
    size_t holder_count, turns;
    uint64_t uploaded;
};

struct stager *stager_new(const Dt__StoredData *plan)
{
    struct stager *stager = xcalloc(1, sizeof *stager);
    stager->plan = plan;
    stager->stores = POOL_NEW(&stager->pool, struct store *, plan->n_sets);
    for (size_t i = 0; i < plan->n_sets; i++)
        if (store_is_address(plan->sets[i]->source) &&
            (stager->stores[i] = store_open(plan->sets[i]->source, &(struct dt_err){0})))
            stager->stores[i]->listed = plan->sets[i]->n_objects;
    progress_begin(&stager->progress, "staging the data");
    monitor_init(&stager->uploading);
    monitor_init(&stager->lock);
    return stager;
}

void stager_free(struct stager **reference)
{
    struct stager *stager = *reference;
    for (size_t i = 0; i < stager->plan->n_sets; i++)
        store_close(&stager->stores[i]);
    progress_end(&stager->progress);
    monitor_destroy(&stager->uploading);
    monitor_destroy(&stager->lock);
    pool_free(&stager->pool);
    free(stager);
    *reference = NULL;
}

void stager_add_holders(struct stager *stager, Dt__Member *const *members, size_t count)
{
    HOLD(&stager->lock);
    for (size_t i = 0; i < count; i++)
        POOL_APPEND(&stager->pool, stager->holders, stager->holder_count,
                    message_copy(&stager->pool, members[i]));
}

void stager_drop_holder(struct stager *stager, const char *machine)
{
    HOLD(&stager->lock);
    for (size_t i = 0; i < stager->holder_count; i++)
        if (text_equal(stager->holders[i]->machine, machine))
            stager->holders[i--] = stager->holders[--stager->holder_count];
}

/* One set, on one node. */
struct task {
    struct stager *stager;
    size_t number;
    bool offers;

    uint32_t node_index;
    bool is_paused;
    Dt__DataSet *sent;
    struct web web;
    uint64_t total, done; /* as the node has told them in this call */
    uint64_t gained;
    size_t left;
    struct dt_err problem;
};

/* Without credentials, as after a session has expired, peers may still have it all. */
static Dt__DataSet *describe_for_node(struct task *task, struct pool *pool)
{
    struct store *store = task->stager->stores[task->number];
    Dt__DataSet *set = message_copy(pool, task->stager->plan->sets[task->number]);
    set->source = "";
    for (size_t i = 0; i < set->n_objects; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        struct access access = {0};
        set->objects[i]->origin = "";
        if (store && store_locate(store, TO_READ, FOR_A_NODE, set->objects[i], &scratch, &access,
                                  &task->problem) < 0) {
            store = NULL;
        } else if (access.url) {
            set->objects[i]->url = pool_string(pool, access.url);
            if (access.bearer && !text_equal(access.bearer, set->bearer))
                set->bearer = pool_string(pool, access.bearer);
        }
    }
    return set;
}

static void choose_peers(struct stager *stager, const struct node *node, struct pool *pool,
                         Dt__StageStep *step)
{
    HOLD(&stager->lock);
    stager->turns++;
    for (size_t i = 0; i < stager->holder_count && step->n_peers < MOST_PEERS; i++) {
        Dt__Member *holder = stager->holders[(stager->turns + i) % stager->holder_count];
        if (!text_equal(holder->node_id, node_id(node)))
            POOL_APPEND(pool, step->peers, step->n_peers, holder);
    }
}

static void note_progress(void *context, const Dt__StageStep *step)
{
    struct task *task = context;
    uint64_t more = step->done_bytes > task->done ? step->done_bytes - task->done : 0;
    if (step->total_bytes > task->total)
        progress_expect(&task->stager->progress, step->total_bytes - task->total);
    bool is_paused = *step->problem && !step->last;
    if (is_paused && !task->is_paused)
        say("node %u: %.200s", task->node_index, step->problem);
    task->is_paused = is_paused;
    task->total = MAX(task->total, step->total_bytes);
    task->done += more;
    task->gained += more;
    progress_advance(&task->stager->progress, more);
}

static void note_upload(void *context, uint64_t bytes)
{
    struct task *task = context;
    note_progress(task, &(Dt__StageStep){.done_bytes = task->done + bytes, .problem = ""});
    HOLD(&task->stager->lock);
    task->stager->uploaded += bytes;
}

static int pass_on(struct download *download, struct dt_err *err)
{
    if (download_range(download, err) == 0)
        return 0;
    if (download->failure == SOURCE_REFUSED && (err->code == DT_ESTATE || err->code == DT_EPROTO))
        err->code = DT_EINVAL;
    return dt_wrap(err, "%.200s", download->object->path);
}

/* What the node could fetch by itself does not come through the laptop's slow line. */
static int read_range(void *context, const Dt__Object *object, const Dt__Range *range,
                      struct byte_sink to, struct dt_err *err)
{
    struct task *task = context;
    struct store *store = task->stager->stores[task->number];
    if (store && !task->problem.code && !*task->sent->objects[range->object]->url)
        return pass_on(&(struct download){&task->web, store, NULL, object, range->offset,
                                          range->length, .to = to},
                       err);
    AUTO(io_close) int fd = *object->origin ? open(object->origin, O_RDONLY | O_CLOEXEC) : -1;
    struct stat info;
    if (!*object->origin)
        return 1;
    if (fd < 0 || fstat(fd, &info) < 0)
        return dt_fail_errno(err, "cannot read %s", object->origin);
    if ((uint64_t)info.st_size != object->size || info.st_mtime != object->modified_s)
        return dt_fail(err, DT_EINVAL, NULL, "%s has changed since the job began", object->origin);
    return supply_from_file(fd, range, to, err);
}

static enum dt_code code_of_problem(const Dt__StageStep *step)
{
    struct dt_err told = {.code = (enum dt_code)step->problem_code};
    if (!*step->problem)
        return DT_ENOTFOUND;
    return staging_blames_source(told.code) || dt_err_is_transient(&told) ? told.code : DT_EFAILED;
}

static int stage_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct task *task = context;
    struct stager *stager = task->stager;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    task->problem.code = DT_OK;
    Dt__StageStep step = DT__STAGE_STEP__INIT;
    step.set = task->sent = describe_for_node(task, &pool);
    step.number = (uint32_t)task->number;
    step.key = stager->plan->key;
    step.offers = task->offers;
    choose_peers(stager, node, &pool, &step);
    if (rpc_begin(&call, link, "Stage", NULL, NEVER, err) < 0)
        return -1;
    call.patience_ms = STAGE_PATIENCE_MS;
    const Dt__StageStep *left = steps_send_list(&call, &step, err) < 0
                                    ? NULL
                                    : steps_receive_list(&call, &pool, note_progress, task, err);
    if (left && left->n_ranges && task->offers) {
        struct supply supply = {
            stager->plan->sets[task->number], read_range, task, {note_upload, task}};
        if (step.n_peers && *left->problem && !stager->stores[task->number])
            say("node %u gets data from the laptop, as its peers failed: %s", node->machine.index,
                left->problem);
        call.patience_ms = GIVING_PATIENCE_MS;
        left = steps_give(&call, &supply, (struct ranges){left->ranges, left->n_ranges}, err) < 0
                   ? NULL
                   : steps_receive_list(&call, &pool, note_progress, task, err);
    }
    if (!left)
        return -1;
    task->left = left->n_ranges;
    if (!task->problem.code)
        dt_err_set(&task->problem, code_of_problem(left), NULL, "%s",
                   *left->problem ? left->problem
                                  : "no node has it, and this laptop was not told where it is");
    return rpc_finish(&call, err);
}

static int stage_counting(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct task *task = context;
    task->total = task->done = 0;
    int result = stage_once(node, link, task, err);
    /* What is left will be counted again by the next call. */
    progress_forgo(&task->stager->progress, task->total - MIN(task->done, task->total));
    return result;
}

/* Returns 1 once the node has every set. Signatures may run out, and connections break, so it goes
 * on for as long as each try gains something. */
static int stage_all(struct stager *stager, struct node *node, bool offers, struct dt_err *err)
{
    bool is_whole = true;
    for (size_t i = 0; i < stager->plan->n_sets; i++) {
        struct task task = {stager, i, offers, .node_index = node->machine.index};
        const Dt__DataSet *set = stager->plan->sets[i];
        int result;
        uint64_t gained, limit = 2 * data_set_bytes(set);
        do {
            gained = task.gained;
            result = node_try(node, stage_counting, &task, err);
        } while (task.gained > gained && task.gained < limit &&
                 (result < 0 ? dt_err_is_transient(err) : task.left && offers));
        web_close(&task.web);
        if (result == 0 && task.left && offers)
            *err = task.problem;
        if (result < 0 || (task.left && offers))
            return dt_wrap(err, "staging %s", set->destination);
        is_whole = is_whole && !task.left;
    }
    if (is_whole) {
        AUTO(pool_free) struct pool pool = {0};
        stager_drop_holder(stager, node->machine.id);
        stager_add_holders(stager, (Dt__Member *[]){member_describe(&pool, node)}, 1);
    }
    return is_whole;
}

static size_t count_holders(struct stager *stager)
{
    HOLD(&stager->lock);
    return stager->holder_count;
}

static uint64_t count_uploaded(struct stager *stager)
{
    HOLD(&stager->lock);
    return stager->uploaded;
}

static int upload(struct stager *stager, struct node *node, struct dt_err *err)
{
    int64_t began_at = clock_ms();
    uint64_t before = count_uploaded(stager);
    int result = stage_all(stager, node, true, err);
    if (result > 0 && node->machine.provider->bills)
        uplink_remember(count_uploaded(stager) - before, clock_ms() - began_at);
    return MIN(result, 0);
}

/* `holders` is how many there were when the node last tried. */
static int see_to_the_rest(struct stager *stager, struct node *node, size_t holders,
                           struct dt_err *err)
{
    monitor_lock(&stager->uploading);
    if (count_holders(stager) > holders) {
        monitor_unlock(&stager->uploading);
        int result = stage_all(stager, node, false, err);
        if (result)
            return MIN(result, 0);
        monitor_lock(&stager->uploading);
    }
    int result = upload(stager, node, err);
    monitor_unlock(&stager->uploading);
    return result;
}

int stager_serve(struct stager *stager, struct node *node, struct dt_err *err)
{
    size_t holders = count_holders(stager);
    int result = stager->plan->n_sets ? stage_all(stager, node, false, err) : 1;
    return result ? MIN(result, 0) : see_to_the_rest(stager, node, holders, err);
}

static int try_alone(struct node *node, void *stager, struct dt_err *err)
{
    return MIN(stage_all(stager, node, false, err), 0);
}

static bool holds(struct stager *stager, const struct node *node)
{
    HOLD(&stager->lock);
    for (size_t i = 0; i < stager->holder_count; i++)
        if (text_equal(stager->holders[i]->node_id, node_id(node)))
            return true;
    return false;
}

static int complete(struct node *node, void *stager, struct dt_err *err)
{
    return holds(stager, node) ? 0 : see_to_the_rest(stager, node, 0, err);
}

/* The first round finds any node that has it from an earlier job. */
int stage_data(const Dt__StoredData *plan, struct nodes nodes, struct dt_err *err)
{
    if (!plan->n_sets)
        return 0;
    AUTO(stager_free) struct stager *stager = stager_new(plan);
    if (nodes_each(nodes, try_alone, stager) == 0)
        nodes_each(nodes, complete, stager);
    say_passing(NULL);
    if (nodes_report(nodes, err) < 0)
        return -1;
    say("staged %s in all, of which %s came from this laptop",
        format_size(stager->progress.done).text, format_size(stager->uploaded).text);
    return 0;
}
