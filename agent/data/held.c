/* The data that this node has whole, which it lists for an owner and lends to peers. */
#include "agent/data/data.h"

#include <fcntl.h>
#include <string.h>

#include "agent/workspace/staged.h"
#include "common/io.h"
#include "storage/stage_steps.h"

static char *held_path(struct pool *pool, const struct local_node *node, const char *name)
{
    return pool_printf(pool, "%s/data/%s", node->state_folder, name);
}

static Dt__DataSet *load_set(struct pool *pool, const struct local_node *node, uint32_t number,
                             struct dt_err *err)
{
    const Dt__StoredData *stored =
        message_load(pool, &dt__stored_data__descriptor,
                     held_path(pool, node, pool_printf(pool, "%u", number)), err);
    if (stored && stored->n_sets == 1)
        return stored->sets[0];
    dt_err_set(err, DT_ENOTFOUND, NULL, "it does not have that data");
    return NULL;
}

bool data_key(const struct local_node *node, uint8_t key[STREAM_KEY_BYTES])
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredData *stored = message_load(&pool, &dt__stored_data__descriptor,
                                                held_path(&pool, node, "key"), &(struct dt_err){0});
    if (!stored || stored->key.len != STREAM_KEY_BYTES)
        return false;
    memcpy(key, stored->key.data, STREAM_KEY_BYTES);
    return true;
}

int data_remember(struct local_node *node, const Dt__StageStep *staged, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__DataSet *set = staged->set;
    uint8_t key[STREAM_KEY_BYTES];
    Dt__StoredData stored = DT__STORED_DATA__INIT;
    stored.key = staged->key;
    if ((!data_key(node, key) || memcmp(key, staged->key.data, sizeof key) != 0) &&
        (path_remove(held_path(&pool, node, ""), err) < 0 ||
         folder_make(held_path(&pool, node, ""), 0700, err) < 0 ||
         message_save(held_path(&pool, node, "key"), &stored, SURVIVES_CRASH, err) < 0))
        return -1;
    set->bearer = "";
    for (size_t i = 0; i < set->n_objects; i++)
        set->objects[i]->url = "";
    stored.sets = &set;
    stored.n_sets = 1;
    staged_files_add(&node->workspace, data_folder(&pool, node, set), set);
    return message_save(held_path(&pool, node, pool_printf(&pool, "%u", staged->number)), &stored,
                        SURVIVES_CRASH, err);
}

int data_list(const struct local_node *node, const struct rpc_request *request, struct dt_err *err)
{
    uint8_t key[STREAM_KEY_BYTES];
    Dt__StageStep step = DT__STAGE_STEP__INIT;
    step.key = (ProtobufCBinaryData){data_key(node, key) ? sizeof key : 0, key};
    do {
        AUTO(pool_free) struct pool pool = {0};
        step.set = load_set(&pool, node, step.number++, err);
        if (steps_send_list(request->call, &step, err) < 0)
            return -1;
    } while (step.set);
    return 0;
}

static int read_range(void *folder, const Dt__Object *object, const Dt__Range *range,
                      struct byte_sink to, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close)
    int fd = open(path_join(&pool, folder, object->path), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode) ||
        (!object->hash_kind && !staging_has(object, &info)))
        return 1;
    return supply_from_file(fd, range, to, err);
}

int data_lend(const struct local_node *node, const struct rpc_request *request, struct dt_err *err)
{
    struct pool *pool = request->pool;
    const Dt__StageStep *wanted = steps_receive_list(request->call, pool, NULL, NULL, err);
    const Dt__DataSet *set = wanted ? load_set(pool, node, wanted->number, err) : NULL;
    if (!set)
        return -1;
    request->call->patience_ms = GIVING_PATIENCE_MS;
    return steps_give(request->call,
                      &(struct supply){set, read_range, .context = data_folder(pool, node, set)},
                      (struct ranges){wanted->ranges, wanted->n_ranges}, err);
}
