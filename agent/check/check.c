#include "agent/check/internal.h"

#include <math.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/job/job_state.h"
#include "proto/stream_link.h"

#define LIFE_SIGN_MS 500
#define NEXT_STEP_MS MINUTES(5) /* the owner waits for the slowest node */
#define GPU_MAX_AGE_MS SECONDS(5)
#define GPU_WAIT_MS SECONDS(20)

enum {
    MOST_LINKS = 64
};

static void probe(struct check *check)
{
    struct address master = {""};
    struct dt_err err;
    if (mesh_probe(check->mesh, &master, &err) < 0)
        check->result->problem = pool_string(&check->pool, err.msg);
    check->result->master_address = pool_string(&check->pool, master.text);
}

struct measuring {
    struct check *check;
    struct pool pools[MOST_LINKS];
    Dt__LinkResult *links[MOST_LINKS];
};

static void measure_link(void *context, size_t index)
{
    struct measuring *measuring = context;
    const struct check *check = measuring->check;
    measuring->links[index] = mesh_measure(check->mesh, check->step->peers[index],
                                           check->step->thorough, &measuring->pools[index]);
}

static void measure_links(struct check *check)
{
    struct measuring measuring = {.check = check};
    size_t count = MIN(check->step->n_peers, MOST_LINKS);
    thread_each(count, measure_link, &measuring);
    for (size_t i = 0; i < count; i++) {
        POOL_APPEND(&check->pool, check->result->links, check->result->n_links,
                    message_copy(&check->pool, measuring.links[i]));
        pool_free(&measuring.pools[i]);
    }
}

static void examine(struct check *check)
{
    check->view = local_node_view(check->node, &check->pool, check->step->party, GPU_MAX_AGE_MS,
                                  clock_after(GPU_WAIT_MS));
    if (check->step->party)
        check->given = (struct strings){check->step->party->env, check->step->party->n_env};
    check_machine(check);
}

struct stepping {
    struct check *check;
    struct wakeup finished;
};

static void *take_step(void *argument)
{
    static void (*const steps[])(struct check *) = {
        [DT__CHECK_KIND__CHECK_JOIN] = examine,
        [DT__CHECK_KIND__CHECK_PROBE] = probe,
        [DT__CHECK_KIND__CHECK_LINKS] = measure_links,
        [DT__CHECK_KIND__CHECK_GPUS] = check_gpus,
        [DT__CHECK_KIND__CHECK_ALL_REDUCE] = check_all_reduce,
    };
    struct stepping *stepping = argument;
    struct check *check = stepping->check;
    if ((size_t)check->step->kind < COUNT_OF(steps))
        steps[check->step->kind](check);
    else
        check->result->problem = "this agent is too old for that step";
    wakeup_raise(&stepping->finished);
    return NULL;
}

static int answer(struct check *check, struct rpc_call *call, struct dt_err *err)
{
    Dt__CheckResult *result = check->result = NEW_MESSAGE(&check->pool, check_result);
    result->done = true;
    result->disk_free_mib = result->disk_bytes_per_s = result->shm_mib = NAN;
    result->bus_bytes_per_s = NAN;
    struct stepping stepping = {.check = check};
    wakeup_init(&stepping.finished);
    pthread_t thread = thread_start(take_step, &stepping);
    int status = 0;
    while (status == 0 && !wakeup_wait(&stepping.finished, clock_after(LIFE_SIGN_MS)))
        status = rpc_send(call, &(Dt__CheckResult)DT__CHECK_RESULT__INIT, err);
    if (status < 0) {
        wakeup_raise(&check->abandoned);
        mesh_close(check->mesh);
    }
    pthread_join(thread, NULL);
    wakeup_destroy(&stepping.finished);
    return status < 0 ? -1 : rpc_send(call, result, err);
}

static int find_position(const Dt__CheckStep *first, const char *node_id, struct dt_err *err)
{
    const Dt__JobSpec *party = first->party;
    bool usable = first->kind == DT__CHECK_KIND__CHECK_JOIN && party &&
                  party->key.len == STREAM_KEY_BYTES && party->n_members <= JOB_NODE_LIMIT &&
                  party->node_timeout_ms > 0;
    for (size_t i = 0; usable && i < party->n_members; i++)
        if (text_equal(party->members[i]->node_id, node_id))
            return (int)i;
    return dt_fail(err, DT_EINVAL, NULL, "the check's description is incomplete");
}

int check_serve(struct rpc_call *call, struct local_node *node,
                bool (*offer)(void *context, struct mesh *mesh, bool is_open), void *context,
                struct dt_err *err)
{
    struct check check = {.node = node};
    call->patience_ms = NEXT_STEP_MS;
    check.step = rpc_expect(call, &check.pool, err);
    int position = check.step ? find_position(check.step, node->node_id, err) : -1;
    if (position >= 0) {
        wakeup_init(&check.abandoned);
        check.mesh = mesh_new(node, check.step->party, (size_t)position, ROLE_CHECKER, NULL);
        if (offer(context, check.mesh, true)) {
            mesh_stand_by(check.mesh, NEVER);
        } else {
            dt_err_set(err, DT_EEXISTS, "again in a minute", "another check is under way");
            check.step = NULL;
        }
        while (check.step && check.step->kind != DT__CHECK_KIND__CHECK_LEAVE)
            check.step = answer(&check, call, err) < 0 ? NULL : rpc_expect(call, &check.pool, err);
        offer(context, check.mesh, false);
        mesh_close(check.mesh);
        mesh_release(&check.mesh);
        wakeup_destroy(&check.abandoned);
    }
    pool_free(&check.pool);
    return position >= 0 && check.step ? 0 : -1;
}
