/* Between this laptop and a bucket. */
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cli/command.h"
#include "coordinator/json.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "storage/data_set.h"
#include "storage/shelf.h"
#include "storage/staging.h"

#define VAULT_SUFFIX ".download"

enum {
    CONNECTIONS = 8
};

struct push {
    struct store *store;
    const Dt__DataSet *here, *there;
    bool names_the_object;
    struct progress progress;
    _Atomic uint64_t sent_bytes;
};

static void print_outcome(const struct args *args, const char *verb, size_t files, uint64_t bytes,
                          uint64_t moved)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_number(json, "files", (double)files);
    json_add_number(json, "bytes", (double)bytes);
    json_add_number(json, "transferred_bytes", (double)moved);
    if (args->json)
        json_print(json);
    else
        printf("%zu file%s, %s; %s %s\n", files, text_plural(files), format_size(bytes).text, verb,
               format_size(moved).text);
}

static int list_saying(struct pool *pool, struct store *store, Dt__DataSet *set, struct dt_err *err)
{
    struct strings warnings = {0};
    int result = data_set_list(pool, store, set, &warnings, err);
    for (size_t i = 0; i < warnings.count; i++)
        say_warning("%s", warnings.items[i]);
    return result;
}

static int push_one(void *context, struct web *web, size_t index, struct dt_err *err)
{
    struct push *push = context;
    const Dt__Object *file = push->here->objects[index];
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int fd = open(file->origin, O_RDONLY | O_CLOEXEC);
    const char *key =
        push->names_the_object ? push->store->prefix : store_key(&pool, push->store, file->path);
    const Dt__Object *present =
        data_set_find(push->there, push->names_the_object ? path_base(key) : file->path);
    if (fd < 0)
        return dt_fail_errno(err, "cannot read %s", file->origin);
    int was_there = store_upload(push->store, web, key, (struct slice){fd, 0, file->size},
                                 present && text_equal(present->key, key) ? present : NULL,
                                 (struct transfer_meter){progress_advance, &push->progress}, err);
    if (was_there > 0)
        progress_advance(&push->progress, file->size);
    push->sent_bytes += was_there ? 0 : file->size;
    return was_there < 0 ? dt_wrap(err, "%s", file->path) : 0;
}

static int push_data(struct args *args, char *from, char *to, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    AUTO(store_close) struct store *store = store_open_bucket(to, err);
    Dt__DataSet here = DT__DATA_SET__INIT, there = DT__DATA_SET__INIT;
    struct stat info;
    here.source = from;
    there.source = to;
    if (!store || list_saying(pool, NULL, &here, err) < 0)
        return -1;
    /* Credentials that may only write will do. */
    if (data_set_list(pool, store, &there, &(struct strings){0}, err) < 0 &&
        dt_err_is_transient(err))
        return -1;
    struct push push = {store, &here, &there,
                        .names_the_object =
                            stat(from, &info) == 0 && !S_ISDIR(info.st_mode) && !store->is_folder};
    progress_begin(&push.progress, "uploading");
    progress_expect(&push.progress, data_set_bytes(&here));
    int result =
        web_each(here.n_objects, CONNECTIONS, (struct cancellation){0}, push_one, &push, err);
    progress_end(&push.progress);
    if (result < 0)
        return dt_wrap(err, "%s", to);
    print_outcome(args, "sent", here.n_objects, data_set_bytes(&here), push.sent_bytes);
    return 0;
}

static int pull_checkpoint(struct args *args, struct shelf shelf, const Dt__Shelf *index,
                           const char *to, struct dt_err *err)
{
    struct strings present;
    const char *vault = pool_printf(&args->pool, "%s" VAULT_SUFFIX, to);
    struct file_list files = manifest_files(index->versions[0]);
    if (folder_list(&args->pool, AT_FDCWD, to, &present, err) < 0 || present.count)
        return dt_fail(err, DT_EEXISTS, "a new folder", "%s is in the way of the checkpoint", to);
    struct progress progress;
    progress_begin(&progress, "downloading");
    progress_expect(&progress, file_list_bytes(&files));
    shelf.meter = (struct transfer_meter){progress_advance, &progress};
    int result = shelf_get(&shelf, index, index->versions[0], vault, err);
    progress_end(&progress);
    if (result < 0 || vault_export(vault, to, err) < 0 || path_remove(vault, err) < 0)
        return -1;
    print_outcome(args, "fetched", files.count, file_list_bytes(&files), progress.done);
    return 0;
}

struct pull {
    struct staging *staging;
    struct progress progress;
};

static void note_pulled(void *context, uint64_t bytes)
{
    (void)bytes; /* which counts checking too */
    struct pull *pull = context;
    if (pull->staging)
        progress_reach(&pull->progress, staging_done_bytes(pull->staging),
                       staging_total_bytes(pull->staging));
}

static int pull_data(struct args *args, char *from, char *to, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    AUTO(store_close) struct store *store = store_open(from, err);
    if (!store)
        return -1;
    while (text_ends_with(to, "/") && to[1])
        *strrchr(to, '/') = '\0';
    Dt__DataSet set = DT__DATA_SET__INIT;
    set.source = from;
    if (list_saying(pool, store, &set, err) < 0)
        return -1;
    if (data_set_find(&set, SHELF_FOLDER "/index")) {
        const Dt__Shelf *index = shelf_read(&(struct shelf){.store = store}, false, pool, err);
        if (index && !index->n_versions)
            return dt_fail(err, DT_ENOTFOUND, NULL, "no checkpoint has reached %s", from);
        return index ? pull_checkpoint(args, (struct shelf){.store = store}, index, to, err) : -1;
    }
    struct pull pull = {0};
    progress_begin(&pull.progress, "downloading");
    AUTO(staging_close)
    struct staging *staging = pull.staging =
        staging_open(&set, to, (struct staging_watch){.meter = {note_pulled, &pull}}, err);
    int result = staging ? staging_download(staging, store, err) : -1;
    progress_end(&pull.progress);
    if (result == 0)
        print_outcome(args, "fetched", set.n_objects, data_set_bytes(&set),
                      staging_done_bytes(staging));
    return result;
}

static int move_data(struct args *args, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    int verb = command_choose_verb(args, (const char *[]){"push", "pull", NULL}, err);
    if (verb < 0)
        return -1;
    if (words->count != 3)
        return dt_fail(err, DT_EUSAGE, NULL, "%s takes a source and a destination",
                       words->items[0]);
    return (verb ? pull_data : push_data)(args, words->items[1], words->items[2], err);
}

static const struct option_spec flags[] = {
    JSON_FLAG,
    {0},
};

const struct command data_command = {
    .name = "data",
    .operands = "(push PATH URL | pull URL DIR)",
    .summary = "upload to a bucket, or download data or a stored checkpoint",
    .example = "dtrain data push ./cifar s3://my-bucket/cifar",
    .flags = {flags},
    .most_words = 3,
    .run = move_data,
};
