/* `dtrain-agent rescue`: puts a node's results in a bucket, for a machine that cannot keep its disk
 * without its bill. */
#include "agent/cli/cli.h"
#include "agent/job/job.h"
#include "agent/service/identity.h"
#include "agent/sweep/sweep.h"
#include "agent/workspace/results.h"
#include "common/text.h"
#include "storage/push.h"

static int list_files(struct agent_args *args, const Dt__JobSpec *spec, Dt__DataSet *set,
                      struct dt_err *err)
{
    struct pool *pool = args->pool;
    static struct workspace workspace; /* it lasts as long as the process */
    struct results_query query = results_query_for(spec, false);
    struct file_list list = {0};
    query.others = ALL_JOBS; /* a slip in --results cannot be mended afterwards */
    if (workspace_init(&workspace, args->workspace, args->state, err) < 0 ||
        results_list(&workspace, &query, pool, &list, NEW_MESSAGE(pool, results_summary), err) <
            0 ||
        checkpoints_amend_results(&workspace, &query, true, pool, &list, err) < 0 ||
        (spec && spec->sweep && sweep_list_results(&workspace, spec->id, 0, pool, &list, err) < 0))
        return -1;
    for (size_t i = 0; i < list.count; i++) {
        const Dt__File *file = list.files[i];
        Dt__Object *object = NEW_MESSAGE(pool, object);
        object->path = file->path;
        object->size = file->size;
        object->origin = *file->origin ? file->origin : path_join(pool, workspace.path, file->path);
        if (file->kind == DT__FILE_KIND__FILE_REGULAR)
            POOL_APPEND(pool, set->objects, set->n_objects, object);
    }
    return 0;
}

/* The lead's results keep their names, as in a fetch. */
static const char *choose_folder(struct agent_args *args, const Dt__JobSpec *spec,
                                 struct dt_err *err)
{
    struct pool *pool = args->pool;
    const char *folder =
        path_join(pool, args->operands.words.items[0], spec ? spec->id : "by-hand");
    const Dt__StoredIdentity *identity = identity_load(pool, args->state, err);
    if (!identity)
        return NULL;
    const char *own = identity->enrolment->node_id;
    for (size_t i = 0; spec && !spec->standby && i < spec->n_members; i++)
        if (text_equal(spec->members[i]->node_id, own))
            return i ? pool_printf(pool, "%s/node-%u", folder, spec->members[i]->index) : folder;
    return pool_printf(pool, "%s/node-%s", folder, own);
}

int agent_rescue(struct agent_args *args, struct dt_err *err)
{
    if (args->operands.words.count != 1)
        return dt_fail(err, DT_EUSAGE, "dtrain-agent rescue --state DIR s3://BUCKET/results",
                       "rescue takes a folder of a bucket");
    const Dt__JobSpec *spec = job_load_spec(args->pool, args->state, err);
    if (!spec && err->code != DT_ENOTFOUND)
        return -1;
    const char *folder = choose_folder(args, spec, err);
    Dt__DataSet files = DT__DATA_SET__INIT;
    AUTO(store_close) struct store *store = folder ? store_open_bucket(folder, err) : NULL;
    if (!store || list_files(args, spec, &files, err) < 0 ||
        store_push(store, &(struct push){.files = &files}, err) < 0)
        return -1;
    printf("%zu file%s in %s\n", files.n_objects, files.n_objects == 1 ? " is" : "s are", folder);
    return 0;
}
