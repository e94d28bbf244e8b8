/* Reaching a member that takes no inbound connections.
 *
 * Every member holds lines open to a few of the first. A summons comes down one of them, and the
 * member dials whoever wanted it and then acts as if it had been dialled. */
#include "agent/mesh/internal.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>

#include "common/io.h"

#define FIRST_DIAL_MS 250 /* by when most jobs on a plain network have no more need of lines */
#define LONGEST_RETRY_MS SECONDS(4)
#define LIFE_SIGN_MS SECONDS(1)
#define SILENCE_MS SECONDS(6)
#define CALL_BACK_MS SECONDS(4)

enum {
    LINES = 4
};

struct awaited {
    struct awaited *next;
    uint64_t ticket;
    int fd;
};

/* With the lock held, as several threads send on a line. */
static int send_down_line(struct mesh *mesh, const Dt__Summons *summons, struct dt_err *err)
{
    const struct peer *peer = &mesh->peers[summons->caller];
    if (!peer->line)
        return dt_fail(err, DT_ENOTFOUND, NULL, "node %u has no line open", peer->node);
    if (rpc_send_now(peer->line, summons, err) == 0)
        return 0;
    peer->line->link->ops->abort(peer->line->link);
    return -1;
}

static int summon_here(struct mesh *mesh, const Dt__Summons *summons, struct dt_err *err)
{
    HOLD(&mesh->lock);
    return send_down_line(mesh, summons, err);
}

int serve_standby(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    Dt__Summons life_sign = DT__SUMMONS__INIT;
    life_sign.caller = ((const Dt__Position *)request->message)->position;
    if (mesh_check_position(mesh, life_sign.caller, err) < 0)
        return -1;
    struct peer *peer = &mesh->peers[life_sign.caller];
    HOLD(&mesh->lock);
    peer->line = request->call;
    while (peer->line == request->call && !mesh->closed &&
           send_down_line(mesh, &life_sign, err) == 0) {
        monitor_unlock(&mesh->lock);
        wakeup_wait(&mesh->closed_wakeup, clock_after(LIFE_SIGN_MS));
        monitor_lock(&mesh->lock);
    }
    if (peer->line == request->call)
        peer->line = NULL;
    return RPC_TAKEN;
}

int serve_summon(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    const Dt__Summons *summons = request->message;
    if (mesh_check_position(mesh, summons->caller, err) < 0 || summon_here(mesh, summons, err) < 0)
        return -1;
    return rpc_send_empty(request->call, err);
}

int serve_answer(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    if (rpc_send_empty(request->call, err) < 0)
        return -1;
    HOLD(&mesh->lock);
    for (struct awaited *awaited = mesh->awaited; awaited; awaited = awaited->next)
        if (awaited->ticket == ((const Dt__Summons *)request->message)->ticket && awaited->fd < 0)
            awaited->fd = fcntl(request->call->link->fd, F_DUPFD_CLOEXEC, 0);
    monitor_notify(&mesh->lock);
    return RPC_TAKEN;
}

int callback_request(struct mesh *mesh, size_t position, struct link *helper, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__Summons summons = DT__SUMMONS__INIT;
    randombytes_buf(&summons.ticket, sizeof summons.ticket);
    summons.ticket |= 1;
    summons.caller = (uint32_t)position;
    summons.callee = (uint32_t)mesh->position;
    monitor_lock(&mesh->lock);
    struct awaited awaited = {mesh->awaited, summons.ticket, -1};
    mesh->awaited = &awaited;
    monitor_unlock(&mesh->lock);

    bool sent = helper ? !!rpc_unary(helper, "Summon", &summons, &pool, clock_after(REPLY_MS), err)
                       : summon_here(mesh, &summons, err) == 0;
    int64_t deadline = clock_after(CALL_BACK_MS);
    HOLD(&mesh->lock);
    while (sent && awaited.fd < 0 && !mesh->closed && monitor_wait(&mesh->lock, deadline)) {
    }
    struct awaited **at = &mesh->awaited;
    while (*at != &awaited)
        at = &(*at)->next;
    *at = awaited.next;
    if (sent && awaited.fd < 0)
        dt_err_set(err, DT_ECANCELLED, NULL, "node %u did not call back",
                   mesh->peers[position].node);
    return awaited.fd;
}

struct task {
    struct mesh *mesh;
    Dt__Summons summons;
};

static void *call_back(void *argument)
{
    struct task *task = argument;
    struct dt_err ignored;
    AUTO(link_free) struct link *link = dial_direct(task->mesh, task->summons.callee, &ignored);
    if (link && rpc_take_over(link, "Answer", &task->summons, clock_after(REPLY_MS), &ignored) == 0)
        mesh_renew(task->mesh, link->fd);
    mesh_release(&task->mesh);
    free(task);
    return NULL;
}

static void obey(struct mesh *mesh, const Dt__Summons *summons)
{
    struct dt_err ignored;
    if (!summons->ticket || mesh_check_position(mesh, summons->callee, &ignored) < 0)
        return;
    struct task *task = xcalloc(1, sizeof *task);
    *task = (struct task){mesh_hold(mesh), DT__SUMMONS__INIT};
    task->summons.ticket = summons->ticket;
    task->summons.callee = summons->callee;
    if (!thread_try_detached(call_back, task))
        call_back(task);
}

static bool is_standing_by(struct mesh *mesh)
{
    HOLD(&mesh->lock);
    return !mesh->closed && clock_left(mesh->stand_by_until) != 0;
}

/* Returns whether the line worked at all. */
static bool hold_line(struct mesh *mesh, size_t position)
{
    struct dt_err err;
    Dt__Position own = DT__POSITION__INIT;
    own.position = (uint32_t)mesh->position;
    AUTO(link_free) struct link *link = dial_direct(mesh, position, &err);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (!link || rpc_begin(&call, link, "Standby", &own, NEVER, &err) < 0)
        return false;
    call.patience_ms = SILENCE_MS;
    for (bool heard = false;; heard = true) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Summons *summons = rpc_expect(&call, &pool, &err);
        if (!summons || !is_standing_by(mesh))
            return heard;
        obey(mesh, summons);
    }
}

/* Each line has its own share of the members to try. */
static void keep_line(struct mesh *mesh, size_t first)
{
    size_t position = first;
    for (int64_t pause_ms = FIRST_DIAL_MS;
         !wakeup_wait(&mesh->closed_wakeup, clock_after(pause_ms)) && is_standing_by(mesh);) {
        if (position != mesh->position && hold_line(mesh, position)) {
            pause_ms = FIRST_DIAL_MS;
            continue;
        }
        position = position + LINES < mesh->count ? position + LINES : first;
        pause_ms = MIN(pause_ms + pause_ms / 2, LONGEST_RETRY_MS);
    }
}

void mesh_stand_by(struct mesh *mesh, int64_t until)
{
    monitor_lock(&mesh->lock);
    bool begins = !mesh->standing_by && clock_left(until) != 0;
    mesh->standing_by |= begins;
    mesh->stand_by_until = until;
    monitor_unlock(&mesh->lock);
    for (size_t first = 0; begins && first < MIN(mesh->count, LINES); first++)
        if (first != mesh->position || first + LINES < mesh->count)
            mesh_spawn(mesh, keep_line, first);
}
