/* A mesh's life, and what its threads share. */
#include "agent/mesh/internal.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/text.h"
#include "proto/stream_link.h"

#define NOTE_AGAIN_MS MINUTES(1)
#define LONGEST_KEEPALIVE_S 15
#define DIALS_AT_ONCE 3 /* by one member: to attend, to probe, and to open a line */

struct mesh *mesh_new(struct local_node *node, const Dt__JobSpec *spec, size_t position,
                      enum role role, struct spool *spool)
{
    struct mesh *mesh = xcalloc(1, sizeof *mesh);
    *mesh = (struct mesh){.node = node,
                          .role = role,
                          .position = position,
                          .count = spec->n_members,
                          .references = 1,
                          .spool = spool,
                          .worker_socket_listener = -1};
    mesh->spec = message_copy(&mesh->pool, spec);
    mesh->peers = POOL_NEW(&mesh->pool, struct peer, mesh->count);
    for (size_t i = 0; i < mesh->count; i++) {
        const Dt__Member *member = mesh->spec->members[i];
        mesh->peers[i] = (struct peer){member->node_id, member->index, .member = member};
    }
    monitor_init(&mesh->lock);
    wakeup_init(&mesh->closed_wakeup);
    node->listener.expect(node->listener.context, DIALS_AT_ONCE * (mesh->count - 1));
    return mesh;
}

struct mesh *mesh_hold(struct mesh *mesh)
{
    HOLD(&mesh->lock);
    mesh->references++;
    return mesh;
}

void mesh_release(struct mesh **reference)
{
    struct mesh *mesh = *reference;
    *reference = NULL;
    if (!mesh)
        return;
    monitor_lock(&mesh->lock);
    bool last = --mesh->references == 0;
    monitor_unlock(&mesh->lock);
    if (!last)
        return;
    for (size_t i = 0; i < mesh->count; i++)
        spares_drop(&mesh->peers[i]);
    io_close(&mesh->worker_socket_listener);
    buf_free(&mesh->listeners);
    wakeup_destroy(&mesh->closed_wakeup);
    monitor_destroy(&mesh->lock);
    pool_free(&mesh->shared_values_pool);
    pool_free(&mesh->pool);
    free(mesh);
}

void mesh_close(struct mesh *mesh)
{
    HOLD(&mesh->lock);
    mesh->closed = mesh->round_over = true;
    mesh->spool = NULL;
    for (const struct watched *watched = mesh->watched; watched; watched = watched->next)
        shutdown(watched->fd, SHUT_RDWR);
    wakeup_raise(&mesh->closed_wakeup);
    monitor_notify(&mesh->lock);
    mesh->commit = NULL;
    while (mesh->hook_calls)
        monitor_wait(&mesh->lock, NEVER);
}

void mesh_drain(struct mesh *mesh, int64_t deadline)
{
    HOLD(&mesh->lock);
    for (const struct watched *watched = mesh->watched; watched;) {
        if (watched->kind == WATCH_WAITING)
            watched = watched->next;
        else
            watched = monitor_wait(&mesh->lock, deadline) ? mesh->watched : NULL;
    }
}

const uint8_t *mesh_key(const struct mesh *mesh)
{
    return mesh->spec->key.data;
}

int mesh_serve(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    static const struct {
        const char *name;
        mesh_handler *handle;
    } handlers[] = {
        {"Standby", serve_standby}, {"Summon", serve_summon},   {"Answer", serve_answer},
        {"Renew", serve_renew},     {"Relay", serve_relay},     {"Locate", serve_locate},
        {"Probe", serve_probe},     {"Pulse", serve_pulse},     {"Share", serve_share},
        {"Measure", serve_measure}, {"Connect", serve_connect}, {"Widen", serve_widen},
    };
    if (!stream_link_has_key(request->call->link, mesh_key(mesh)))
        return dt_fail(err, DT_ESTATE, NULL, "the other node has gone on to another job");
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (text_equal(handlers[i].name, request->method))
            return handlers[i].handle(mesh, request, err);
    return dt_fail(err, DT_EUNSUPPORTED, NULL, "%s is not a call between members", request->method);
}

struct task {
    struct mesh *mesh;
    void (*work)(struct mesh *, size_t);
    size_t argument;
};

static void *run_task(void *argument)
{
    struct task *task = argument;
    task->work(task->mesh, task->argument);
    mesh_release(&task->mesh);
    free(task);
    return NULL;
}

bool mesh_spawn(struct mesh *mesh, void (*work)(struct mesh *, size_t), size_t argument)
{
    struct task *task = xcalloc(1, sizeof *task);
    *task = (struct task){mesh_hold(mesh), work, argument};
    if (thread_try_detached(run_task, task))
        return true;
    free(task);
    HOLD(&mesh->lock);
    mesh->references--; /* never the last, as the caller holds one */
    return false;
}

void mesh_note(struct mesh *mesh, const char *format, ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    const char *text = pool_vprintf(&pool, format, args);
    va_end(args);
    uint8_t digest[crypto_generichash_BYTES_MIN];
    crypto_generichash(digest, sizeof digest, (const uint8_t *)text, strlen(text), NULL, 0);
    uint64_t hash = le_get(digest, sizeof hash);

    HOLD(&mesh->lock);
    for (size_t i = 0; i < REMEMBERED_NOTES; i++)
        if (mesh->notes[i].hash == hash && clock_ms() - mesh->notes[i].at < NOTE_AGAIN_MS)
            return;
    size_t slot = mesh->note_count++ % REMEMBERED_NOTES;
    mesh->notes[slot].hash = hash;
    mesh->notes[slot].at = clock_ms();
    if (mesh->spool)
        spool_note(mesh->spool, "%s", text);
}

void mesh_watch(struct mesh *mesh, struct watched *watched, int fd, enum watch_kind kind)
{
    HOLD(&mesh->lock);
    *watched = (struct watched){mesh, mesh->watched, fd, kind};
    mesh->watched = watched;
    if (mesh->closed)
        shutdown(fd, SHUT_RDWR);
}

void mesh_unwatch(struct watched *watched)
{
    if (!watched->mesh)
        return;
    HOLD(&watched->mesh->lock);
    struct watched **at = &watched->mesh->watched;
    while (*at != watched)
        at = &(*at)->next;
    *at = watched->next;
    monitor_notify(&watched->mesh->lock);
    watched->mesh = NULL;
}

int mesh_check_position(const struct mesh *mesh, uint32_t position, struct dt_err *err)
{
    if (position >= mesh->count || position == mesh->position)
        return dt_fail(err, DT_EINVAL, NULL, "there is no other member at position %u", position);
    return 0;
}

/* No TCP_USER_TIMEOUT: it would also end a connection whose reader is only busy. */
void mesh_keep_alive(const struct mesh *mesh, int fd)
{
    int64_t timeout_s = mesh->spec->node_timeout_ms / 1000;
    int pause = (int)MIN(MAX(timeout_s / 3, 1), LONGEST_KEEPALIVE_S);
    int tries = (int)MIN(timeout_s / pause + 1, INT8_MAX);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &pause, sizeof pause);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &pause, sizeof pause);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &tries, sizeof tries);
}

int mesh_renew(struct mesh *mesh, int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        mesh->node->listener.take(mesh->node->listener.context, copy);
    return RPC_TAKEN;
}
