/* Sending the code to a job's keeper, and fetching the results and the saves from it. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "storage/bucket_copy.h"
#include "storage/data_set.h"

#define SAVES_FOLDER "saves/" BUCKET_CHECKPOINT_FOLDER

enum {
    SIZE_LINE_LIMIT = 32
};

char *keeper_address(struct pool *pool, const char *name)
{
    return pool_printf(pool, "pod/%s" KEEPER_SUFFIX "-0", name);
}

int keeper_run(struct platform *platform, const char *address, struct kubectl_call call,
               struct buf *out, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings words = {0};
    STRINGS_ADD(&pool, &words, "exec", call.input ? "--stdin=true" : "--stdin=false",
                "--container=" KEEPER_CONTAINER, address, "--", "python3", "-I",
                SECRET_MOUNT "/keeper.py");
    for (; *call.words; call.words++)
        strings_add(&pool, &words, *call.words);
    call.words = (const char *const *)words.items;
    if (kubectl_once(platform, &call, out, err) == 0)
        return 0;
    if (err->code == DT_ENOTFOUND) /* its StatefulSet makes another */
        err->code = DT_EUNAVAILABLE;
    if (dt_err_is_transient(err))
        dt_err_hint(err, "`kubectl describe %s`", address);
    return -1;
}

static int keeper_ask(struct platform *platform, const char *address, struct kubectl_call call,
                      struct buf *out, struct dt_err *err)
{
    for (int failures = 1; keeper_run(platform, address, call, out, err) < 0; failures++)
        if (!kubectl_may_retry(failures, err))
            return -1;
    return 0;
}

int keeper_send(struct platform *platform, const struct job_plan *plan, const struct buf *package,
                struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *address = keeper_address(pool, plan->name);
    bool takes_saves_over = plan->job->settings.resume && !plan->job->store;
    struct kubectl_call inherit = {.words = WORDS("inherit")},
                        receive = {
                            WORDS("receive", pool_printf(pool, "%zu", package->len), plan->digest),
                            package->data, .input_size = package->len};
    AUTO(buf_free) struct buf earlier = {0};
    if (takes_saves_over && keeper_ask(platform, address, inherit, &earlier, err) < 0)
        return dt_wrap(err, "--resume");
    if (takes_saves_over)
        say("going on from the saves of job %.64s", buf_text(&earlier));
    say("sending the code and the agent, %s", format_size(package->len).text);
    return keeper_ask(platform, address, receive, NULL, err) < 0 ? dt_wrap(err, "sending the code")
                                                                 : 0;
}

/* Each file is "SIZE HASH PATH" and a NUL, and one more NUL ends the list. The hash is there only
 * where it can tell whether two nodes have the same file. */
static int list_folder(struct platform *platform, const char *address, const char *folder,
                       Dt__DataSet *set, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(buf_free) struct buf reply = {0};
    struct kubectl_call call = {.words = WORDS("list", folder)};
    if (keeper_ask(platform, address, call, &reply, err) < 0)
        return -1;
    char *at = buf_text(&reply), *end = at + reply.len;
    for (; at < end && *at && set->n_objects < FILE_COUNT_LIMIT; at += strlen(at) + 1) {
        char *path = pool_string(pool, at);
        const char *size = text_split(&path, ' '), *hash = text_split(&path, ' ');
        int64_t bytes;
        if (!path || !parse_count(size, &bytes) || !file_path_is_safe(path))
            break;
        Dt__Object *object = NEW_MESSAGE(pool, object);
        object->path = path;
        object->key = path_join(pool, folder, path);
        object->size = (uint64_t)bytes;
        digest_from_hex(pool, DT__HASH_KIND__HASH_SHA256, hash, object);
        POOL_APPEND(pool, set->objects, set->n_objects, object);
    }
    if (at + 1 != end || *at)
        return dt_fail(err, DT_EPROTO, NULL, "its list of files is damaged or cut short");
    return 0;
}

static int list_results(struct platform *platform, const char *address, Dt__DataSet *set,
                        struct dt_err *err)
{
    return list_folder(platform, address, "results", set, err);
}

/* The keeper sends each file as a line with its present size, and then its bytes. */
struct arrival {
    const Dt__DataSet *set;
    const char *folder;
    size_t done;
    int fd; /* of the next file, once its size has come */
    int64_t left;
    struct progress progress;
    struct dt_err failure;
};

static int begin_file(struct arrival *arrival, struct buf *output)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *end = memchr(output->data, '\n', MIN(output->len, SIZE_LINE_LIMIT));
    if (!end && output->len < SIZE_LINE_LIMIT)
        return 0;
    size_t length = end ? (size_t)(end - output->data) : 0;
    if (arrival->done == arrival->set->n_objects ||
        !parse_count(pool_copy(&pool, output->data, length), &arrival->left))
        return dt_fail(&arrival->failure, DT_EPROTO, NULL, "it has sent what was not asked for");
    buf_drop_front(output, length + 1);
    const char *path =
        path_join(&pool, arrival->folder, arrival->set->objects[arrival->done]->path);
    if (folder_make(path_parent(&pool, path), 0777, &arrival->failure) < 0)
        return -1;
    arrival->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    return arrival->fd < 0 ? dt_fail_errno(&arrival->failure, "cannot write %s", path) : 0;
}

/* Each is flushed, as the keeper's copy is about to be deleted. */
static int continue_file(struct arrival *arrival, struct buf *output)
{
    size_t size = (size_t)MIN((int64_t)output->len, arrival->left);
    arrival->left -= (int64_t)size;
    if (io_write_all(arrival->fd, output->data, size, NEVER) < 0 ||
        (!arrival->left && fsync(arrival->fd) < 0))
        return dt_fail_errno(&arrival->failure, "cannot write %s in %s",
                             arrival->set->objects[arrival->done]->path, arrival->folder);
    buf_drop_front(output, size);
    progress_advance(&arrival->progress, size);
    if (!arrival->left) {
        io_close(&arrival->fd);
        arrival->done++;
    }
    return 0;
}

static bool take_files(void *context, struct buf *output)
{
    struct arrival *arrival = context;
    while (output->len) {
        if (arrival->fd < 0 && begin_file(arrival, output) < 0)
            return false;
        if (arrival->fd < 0)
            break;
        if (continue_file(arrival, output) < 0)
            return false;
    }
    return true;
}

static int fetch_the_rest(struct platform *platform, const char *address, struct arrival *arrival,
                          struct dt_err *err)
{
    AUTO(buf_free) struct buf keys = {0};
    const Dt__DataSet *set = arrival->set;
    for (size_t i = arrival->done; i < set->n_objects; i++)
        buf_add(&keys, set->objects[i]->key, strlen(set->objects[i]->key) + 1);
    struct kubectl_call call = {WORDS("send", pool_printf(platform->pool, "%zu", keys.len)),
                                buf_text(&keys),
                                keys.len,
                                {take_files, arrival}};
    int result = keeper_run(platform, address, call, NULL, err);
    io_close(&arrival->fd);
    if (arrival->failure.code)
        return dt_fail(err, DT_EFAILED, NULL, "%s", arrival->failure.msg);
    if (result == 0 && arrival->done < set->n_objects) /* kubectl does not always notice */
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "the connection ended in %.200s",
                       set->objects[arrival->done]->path);
    return result;
}

static int download(struct platform *platform, const char *address, const Dt__DataSet *set,
                    const char *to, struct dt_err *err)
{
    struct arrival arrival = {set, to, .fd = -1};
    progress_begin(&arrival.progress, "downloading");
    progress_expect(&arrival.progress, data_set_bytes(set));
    int result = 0;
    for (int failures = 0; arrival.done < set->n_objects;) {
        size_t done = arrival.done;
        result = fetch_the_rest(platform, address, &arrival, err);
        failures = arrival.done > done ? 1 : failures + 1;
        if (result < 0 && !kubectl_may_retry(failures, err))
            break;
    }
    progress_end(&arrival.progress);
    return arrival.done < set->n_objects ? dt_wrap(err, "fetching from %s", address) : 0;
}

/* Adds the keeper's file of this name, unless it is wanted already. */
static bool want(struct pool *pool, const Dt__DataSet *kept, const char *name, Dt__DataSet *wanted)
{
    for (size_t i = 0; i < wanted->n_objects; i++)
        if (text_equal(wanted->objects[i]->path, name))
            return true;
    for (size_t i = 0; i < kept->n_objects; i++) {
        if (text_equal(kept->objects[i]->path, name)) {
            POOL_APPEND(pool, wanted->objects, wanted->n_objects, kept->objects[i]);
            return true;
        }
    }
    return false;
}

/* Brings over the index, and the blocks that its newest version lies in. */
static const Dt__BucketIndex *copy_bucket(struct platform *platform, const char *address,
                                          const char *to, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    Dt__DataSet kept = DT__DATA_SET__INIT, first = kept, blocks = kept;
    if (list_folder(platform, address, SAVES_FOLDER, &kept, err) < 0)
        return NULL;
    want(pool, &kept, "index", &first);
    const Dt__BucketIndex *index = download(platform, address, &first, to, err) < 0
                                       ? NULL
                                       : bucket_copy_read_index(to, pool, err);
    if (!index)
        return NULL;
    struct strings names = bucket_copy_blocks(pool, index);
    for (size_t i = 0; i < names.count; i++)
        want(pool, &kept, names.items[i], &blocks);
    return download(platform, address, &blocks, to, err) < 0 ? NULL : index;
}

static int pull_save(struct platform *platform, const char *address, const char *to,
                     struct pulled *pulled, struct dt_err *err)
{
    const char *copy = pool_printf(platform->pool, "%s.blocks", to);
    const Dt__BucketIndex *index =
        path_remove(copy, err) < 0 ? NULL : copy_bucket(platform, address, copy, err);
    int result = index ? bucket_copy_export(copy, index, to, err) : -1;
    path_remove(copy, &(struct dt_err){0});
    if (result < 0)
        return -1;
    struct file_list files = manifest_files(index->versions[0]);
    *pulled = (struct pulled){.bytes = file_list_bytes(&files)};
    for (size_t i = 0; i < files.count; i++)
        pulled->files += files.files[i]->kind != DT__FILE_KIND__FILE_FOLDER;
    return 0;
}

const struct results_ops keeper_results = {
    .list = list_results, .download = download, .pull_save = pull_save};
