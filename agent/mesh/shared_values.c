/* Small named values that one worker sets and the others wait for. The lead keeps them. */
#include "agent/mesh/internal.h"

#include <string.h>

#include "agent/embedded/programs/worker_socket.h"
#include "common/text.h"

#define WAIT_MS SECONDS(2)

enum {
    SHARED_VALUES_LIMIT = 4096
};

static Dt__SharedValue **find(struct mesh *mesh, const Dt__SharedValue *request)
{
    for (size_t i = 0; i < mesh->shared_values_count && mesh->shared_values_round == request->round;
         i++)
        if (text_equal(mesh->shared_values[i]->name, request->name))
            return &mesh->shared_values[i];
    return NULL;
}

static int set(struct mesh *mesh, const Dt__SharedValue *request, struct dt_err *err)
{
    Dt__SharedValue **known = find(mesh, request);
    if (known && (*known)->value.len == request->value.len &&
        (!request->value.len ||
         memcmp((*known)->value.data, request->value.data, request->value.len) == 0))
        return 0;
    if (known)
        return dt_fail(err, DT_EEXISTS, NULL, "%s has another value already", request->name);
    if (mesh->shared_values_count == SHARED_VALUES_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "an attempt may share %d values", SHARED_VALUES_LIMIT);
    POOL_APPEND(&mesh->shared_values_pool, mesh->shared_values, mesh->shared_values_count,
                message_copy(&mesh->shared_values_pool, request));
    monitor_notify(&mesh->lock);
    return 0;
}

static int check(const Dt__SharedValue *request, struct dt_err *err)
{
    if (!text_is_name(request->name, SHARED_NAME_LIMIT) || request->value.len > SHARED_VALUE_LIMIT)
        return dt_fail(err, DT_EINVAL, NULL,
                       "a name is up to %d letters, digits, '-', '_' and '.', and a value up to %d "
                       "bytes",
                       SHARED_NAME_LIMIT, SHARED_VALUE_LIMIT);
    return 0;
}

static Dt__SharedValue *ask_here(struct mesh *mesh, const Dt__SharedValue *request,
                                 struct pool *pool, struct dt_err *err)
{
    if (check(request, err) < 0)
        return NULL;
    HOLD(&mesh->lock);
    if (request->round > mesh->shared_values_round) {
        pool_free(&mesh->shared_values_pool);
        mesh->shared_values = NULL;
        mesh->shared_values_count = 0;
        mesh->shared_values_round = request->round;
    }
    if (request->round < mesh->shared_values_round || mesh->closed) {
        dt_err_set(err, DT_ESTATE, NULL, "this attempt is over");
        return NULL;
    }
    if (request->is_set && set(mesh, request, err) < 0)
        return NULL;
    int64_t deadline = clock_after(WAIT_MS);
    Dt__SharedValue **found;
    while (!(found = find(mesh, request)) && monitor_wait(&mesh->lock, deadline)) {
    }
    return message_copy(pool, found ? *found : request);
}

int serve_share(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    const Dt__SharedValue *value = ask_here(mesh, request->message, request->pool, err);
    return value ? rpc_send(request->call, value, err) : -1;
}

Dt__SharedValue *shared_values_ask(struct mesh *mesh, const Dt__SharedValue *request,
                                   struct link **to_lead, struct pool *pool, struct dt_err *err)
{
    if (mesh->position == 0)
        return ask_here(mesh, request, pool, err);
    if (!*to_lead && !(*to_lead = mesh_dial(mesh, 0, ANY_ROUTE, err)))
        return NULL;
    Dt__SharedValue *value =
        rpc_unary(*to_lead, "Share", request, pool, clock_after(WAIT_MS + REPLY_MS), err);
    if (!value)
        link_free(to_lead);
    return value;
}
