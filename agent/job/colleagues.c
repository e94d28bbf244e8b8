/* For frameworks whose workers must each know all the others. The lead fixes the list for an
 * attempt, and sends it with the order to run. */
#include "agent/job/internal.h"

#include <string.h>

#include "agent/host/interfaces.h"

void job_list_colleagues(struct job *job)
{
    struct pool *pool = &job->colleagues_pool;
    pool_free(pool);
    job->colleagues = NULL;
    job->colleague_count = 0;
    for (size_t i = 0; job->spec->framework && i < job->spec->n_members; i++) {
        const struct whereabouts *where = &job->whereabouts[i];
        bool is_here = i == 0 || net_is_loopback(where->address.text);
        Dt__Colleague *colleague = NEW_MESSAGE(pool, colleague);
        colleague->endpoint = NEW_MESSAGE(pool, endpoint);
        colleague->endpoint->host = pool_string(pool, job->lead.order.mesh ? mesh_address(i).text
                                                      : is_here ? job->master_address.text
                                                                : where->address.text);
        colleague->endpoint->port = i ? where->free_port : interfaces_free_port();
        colleague->workers = job->lead.members[i].report.workers;
        POOL_APPEND(pool, job->colleagues, job->colleague_count, colleague);
    }
}

static bool is_address(const char *text)
{
    return *text && !text[strspn(text, "0123456789abcdef.:")];
}

int job_learn_colleagues(struct job *job, const Dt__Order *order, struct dt_err *err)
{
    if (!job->spec->framework || order->kind != DT__ORDER_KIND__ORDER_RUN)
        return 0;
    bool is_sound = order->n_colleagues == job->spec->n_members;
    for (size_t i = 0; is_sound && i < order->n_colleagues; i++)
        is_sound =
            order->colleagues[i]->endpoint && is_address(order->colleagues[i]->endpoint->host);
    if (!is_sound)
        return dt_fail(err, DT_EPROTO, NULL, "the lead was not given the same --framework");
    pool_free(&job->colleagues_pool);
    const Dt__Order *copy = message_copy(&job->colleagues_pool, order);
    job->colleagues = copy->colleagues;
    job->colleague_count = copy->n_colleagues;
    return 0;
}
