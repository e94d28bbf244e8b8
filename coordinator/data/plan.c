#include "coordinator/data/plan.h"

#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/code/project.h"
#include "coordinator/data/old_blocks.h"
#include "coordinator/data/pull.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "proto/enrolment.h"
#include "proto/stream_link.h"
#include "storage/data_set.h"
#include "storage/stage_steps.h"

#define LARGE_UPLOAD (100 * MIB)
#define ASSUMED_BYTES_PER_S 2.5e6
#define UPLINK_FILE "uplink.json"

enum {
    SET_LIMIT = 64,
    HASHING_THREADS = 4
};

struct hashing {
    Dt__DataSet unknown;
    struct progress progress;
};

static int hash_one(void *context, struct web *unused, size_t index, struct dt_err *err)
{
    (void)unused;
    struct hashing *hashing = context;
    const Dt__Object *object = hashing->unknown.objects[index];
    AUTO(io_close) int fd = open(object->origin, O_RDONLY | O_CLOEXEC);
    struct digest digest;
    if (fd < 0)
        return dt_fail_errno(err, "cannot read %s", object->origin);
    if (digest_slice(object->hash_kind, (struct slice){fd, 0, object->size},
                     (struct transfer_meter){progress_advance, &hashing->progress}, &digest,
                     err) < 0)
        return dt_wrap(err, "%s", object->origin);
    memcpy(object->hash.data, digest.bytes, object->hash.len);
    return 0;
}

/* Hashes are kept from one run to the next, for files that have not changed. */
static int hash_files(struct pool *pool, Dt__DataSet *set, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    const char *path =
        home_path(&scratch, "hashes/%s", build_id(&scratch, set->source, strlen(set->source)));
    const Dt__StoredData *cache = message_load(&scratch, &dt__stored_data__descriptor, path, err);
    struct hashing hashing = {.unknown = DT__DATA_SET__INIT};
    for (size_t i = 0; i < set->n_objects; i++) {
        Dt__Object *object = set->objects[i];
        const Dt__Object *known =
            cache && cache->n_sets ? data_set_find(cache->sets[0], object->path) : NULL;
        object->hash_kind = DT__HASH_KIND__HASH_BLAKE2B;
        object->hash = (ProtobufCBinaryData){crypto_generichash_BYTES,
                                             pool_alloc(pool, crypto_generichash_BYTES)};
        if (known && known->stamp == object->stamp && known->hash.len == object->hash.len)
            memcpy(object->hash.data, known->hash.data, object->hash.len);
        else
            POOL_APPEND(&scratch, hashing.unknown.objects, hashing.unknown.n_objects, object);
    }
    progress_begin(&hashing.progress, "hashing the data");
    progress_expect(&hashing.progress, data_set_bytes(&hashing.unknown));
    int result = web_each(hashing.unknown.n_objects, HASHING_THREADS, (struct cancellation){0},
                          hash_one, &hashing, err);
    progress_end(&hashing.progress);
    Dt__StoredData fresh = DT__STORED_DATA__INIT;
    fresh.sets = &set;
    fresh.n_sets = 1;
    if (result == 0 && hashing.unknown.n_objects &&
        folder_make(path_parent(&scratch, path), 0700, err) == 0)
        message_save(path, &fresh, SURVIVES_CRASH, err);
    return result;
}

/* Data that lies among the code keeps its place there, where the script will look for it. */
static int take_out_of_code(struct pool *pool, Dt__DataSet *set, struct bundle *bundle,
                            struct dt_err *err)
{
    const char *parent = path_real(pool, path_parent(pool, set->source));
    const char *real = path_real(pool, set->source), *name = path_base(set->source);
    const char *whole = parent && file_path_is_safe(name) ? path_join(pool, parent, name) : real;
    if (real && (text_equal(real, bundle->folder) || path_below(real, bundle->folder)))
        return dt_fail(err, DT_EUSAGE, "a folder of its own", "--data %s holds the code",
                       set->source);
    const char *inside = whole ? path_below(bundle->folder, whole) : NULL;
    struct stat info;
    if (inside && !*set->destination)
        set->destination = stat(whole, &info) == 0 && S_ISDIR(info.st_mode)
                               ? (char *)inside
                               : path_parent(pool, inside);
    if (inside) {
        bundle_leave_out_below(pool, bundle, inside, "it goes as --data");
        project_link_data(pool, bundle, inside);
    }
    set->source = whole ? (char *)whole : set->source;
    return 0;
}

/* Being able to list says nothing of being able to read. Large and small files may go different
 * ways, so one of each is tried, through a store as new as the stager's. */
static int try_as_node(const Dt__DataSet *set, struct dt_err *err)
{
    AUTO(store_close) struct store *store = store_open(set->source, err);
    if (!store)
        return -1;
    store->listed = set->n_objects;
    const Dt__Object *largest = set->objects[0], *smallest = NULL;
    for (size_t i = 0; i < set->n_objects; i++) {
        const Dt__Object *object = set->objects[i];
        largest = object->size > largest->size ? object : largest;
        if (object->size && (!smallest || object->size < smallest->size))
            smallest = object;
    }
    const Dt__Object *samples[] = {largest, smallest == largest ? NULL : smallest};
    for (size_t i = 0; i < COUNT_OF(samples) && samples[i]; i++)
        if (store_try_as_node(store, samples[i], err) < 0)
            return dt_wrap(err, "%s: nodes could not read %.200s", store->address,
                           samples[i]->path);
    return 0;
}

static Dt__DataSet *list_one(struct pool *pool, const char *text, struct bundle *bundle,
                             struct dt_err *err)
{
    Dt__DataSet *set = data_set_parse(pool, text, err);
    AUTO(store_close) struct store *store = NULL;
    if (!set ||
        (store_is_address(set->source) ? !(store = store_open(set->source, err))
                                       : take_out_of_code(pool, set, bundle, err) < 0) ||
        data_list_saying(pool, store, set, err) < 0 ||
        (store ? try_as_node(set, err) : hash_files(pool, set, err)) < 0)
        return NULL;
    say("data: %zu file%s, %s, from %s into %s", set->n_objects, text_plural(set->n_objects),
        format_size(data_set_bytes(set)).text, url_redact(pool, set->source), set->destination);
    return set;
}

Dt__StoredData *data_plan_make(struct pool *pool, const struct strings *given,
                               struct bundle *bundle, Dt__JobSpec *draft, struct dt_err *err)
{
    Dt__StoredData *plan = NEW_MESSAGE(pool, stored_data);
    plan->key = (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    randombytes_buf(plan->key.data, plan->key.len);
    if (draft->checkpoints && draft->checkpoints->store)
        plan->store = draft->checkpoints->store->address;
    if (given->count > SET_LIMIT) {
        dt_err_set(err, DT_EUSAGE, NULL, "--data may be given %d times", SET_LIMIT);
        return NULL;
    }
    for (size_t i = 0; i < given->count; i++) {
        Dt__DataSet *set = list_one(pool, given->items[i], bundle, err);
        if (!set)
            return NULL;
        POOL_APPEND(pool, plan->sets, plan->n_sets, set);
        Dt__DataSet *heading = NEW_MESSAGE(pool, data_set);
        heading->destination = set->destination;
        POOL_APPEND(pool, draft->data, draft->n_data, heading);
    }
    return plan;
}

void uplink_remember(uint64_t bytes, int64_t took_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_number(json, "bytes_per_s", (double)bytes * 1000 / (double)MAX(took_ms, 1));
    if (bytes >= 16 * MIB)
        json_save(home_path(&pool, UPLINK_FILE), json, &(struct dt_err){0});
}

void data_plan_show_upload(const Dt__StoredData *plan, double price_per_hour)
{
    AUTO(pool_free) struct pool pool = {0};
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->n_sets; i++)
        bytes += store_is_address(plan->sets[i]->source) ? 0 : data_set_bytes(plan->sets[i]);
    if (bytes < LARGE_UPLOAD || !(price_per_hour > 0))
        return;
    AUTO(json_free) cJSON *last = json_load(home_path(&pool, UPLINK_FILE), &(struct dt_err){0});
    double measured = json_number(last, "bytes_per_s", 0),
           rate = measured >= 1 ? measured : ASSUMED_BYTES_PER_S;
    double seconds = (double)bytes / rate;
    say("uploading %s of data takes about %s at %.0f Mbit/s (%s), while the machines idle for "
        "$%.2f; "
        "`dtrain data push` to a bucket spares that",
        format_size(bytes).text, format_duration(SECONDS(seconds)).text, rate * 8 / 1e6,
        measured >= 1 ? "as last time" : "a guess", price_per_hour * seconds / 3600);
}

static char *plan_path(struct pool *pool, const char *cluster)
{
    return home_path(pool, "clusters/%s/data", cluster);
}

static int write_plan(const char *cluster, Dt__StoredData *plan, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = plan_path(&pool, cluster);
    if (!plan->n_sets && !*plan->store)
        return path_remove(path, err);
    return folder_make(path_parent(&pool, path), 0700, err) < 0
               ? -1
               : message_save(path, plan, SURVIVES_POWER_LOSS, err);
}

Dt__StoredData *data_plan_load(struct pool *pool, const char *cluster, struct dt_err *err)
{
    const char *path = plan_path(pool, cluster);
    Dt__StoredData *plan = message_load(pool, &dt__stored_data__descriptor, path, err);
    if (plan)
        return plan;
    if (err->code == DT_ENOTFOUND)
        return NEW_MESSAGE(pool, stored_data);
    dt_err_prefix(err, "cannot tell where the job's data and bucket are");
    if (!*err->hint)
        dt_err_hint(err, "delete that file, and nodes get the data only from each other");
    return NULL;
}

static void leave_store(const char *cluster, const char *next)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__StoredData *last = data_plan_load(&pool, cluster, &(struct dt_err){0});
    if (last && *last->store && !text_equal(last->store, next))
        old_blocks_end(last->store);
}

int data_plan_save(const char *cluster, Dt__StoredData *plan, struct dt_err *err)
{
    leave_store(cluster, plan->store);
    if (write_plan(cluster, plan, err) < 0)
        return -1;
    if (*plan->store)
        old_blocks_begin(plan->store);
    return 0;
}

void data_plan_forget(const char *cluster)
{
    AUTO(pool_free) struct pool pool = {0};
    leave_store(cluster, "");
    unlink(plan_path(&pool, cluster));
}

static int list_nodes_data(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    Dt__StoredData *theirs = context;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    theirs->sets = NULL;
    theirs->n_sets = 0;
    if (rpc_begin(&call, link, "ListData", &(Dt__Empty)DT__EMPTY__INIT,
                  clock_after(STAGE_PATIENCE_MS), err) < 0)
        return -1;
    for (const Dt__StageStep *step;
         (step = steps_receive_list(&call, &node->pool, NULL, NULL, err));) {
        if (!step->set)
            return rpc_finish(&call, err);
        if (theirs->n_sets == SET_LIMIT)
            return dt_fail(err, DT_EPROTO, NULL, "its list of data does not end");
        theirs->key = step->key;
        step->set->source = step->set->bearer = "";
        for (size_t i = 0; i < step->set->n_objects; i++)
            step->set->objects[i]->origin = step->set->objects[i]->url = "";
        POOL_APPEND(&node->pool, theirs->sets, theirs->n_sets, step->set);
    }
    return -1;
}

int data_plan_learn(const char *cluster, struct node *node, const Dt__JobSpec *spec,
                    struct dt_err *err)
{
    Dt__StoredData *own = data_plan_load(&node->pool, cluster, err), theirs = DT__STORED_DATA__INIT;
    if (!own || (spec->n_data && node_try(node, list_nodes_data, &theirs, err) < 0))
        return -1;
    if (theirs.key.len && theirs.key.len == own->key.len &&
        !memcmp(theirs.key.data, own->key.data, own->key.len))
        return 0;
    theirs.store = own->store;
    return write_plan(cluster, &theirs, err);
}
