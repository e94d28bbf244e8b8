#include "lib/checkpoint/cache_transfer.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"

#define PIECE_BYTES (64 * KIB) /* short on a slow link, where a giver pauses between them */
#define PATIENCE_MS MINUTES(3) /* the taker may first have to hash what it has of a large file */
#define FIRST_REPLY_MS SECONDS(15)

static int give_file(struct rpc_call *call, const char *cache, const Dt__File *file,
                     uint64_t offset, struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close)
    int fd = open(checkpoint_cache_content_path(&pool, cache, file), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return dt_fail_errno(err, "cannot read its copy of %s", file->path);
    Dt__VersionStep step = DT__VERSION_STEP__INIT;
    step.data.data = pool_alloc(&pool, MIN(PIECE_BYTES, file->size));
    while (offset < file->size) {
        ssize_t got =
            pread(fd, step.data.data, MIN(PIECE_BYTES, file->size - offset), (off_t)offset);
        if (got < 0)
            return dt_fail_errno(err, "cannot read its copy of %s", file->path);
        if (got == 0)
            return dt_fail(err, DT_ENOTFOUND, NULL, "its copy of %s has gone", file->path);
        step.data.len = (size_t)got;
        offset += step.data.len;
        if (rpc_check(call, err) < 0 || rpc_send(call, &step, err) < 0)
            return -1;
        meter_add(meter, step.data.len);
    }
    return 0;
}

int checkpoint_cache_give(struct rpc_call *call, const char *cache, const Dt__Version *version,
                          struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__VersionStep offer = DT__VERSION_STEP__INIT;
    if (!version)
        return dt_fail(err, DT_EINVAL, NULL, "no version was named");
    if (!(offer.manifest = checkpoint_cache_load_manifest(&pool, cache, version, err)) ||
        !(offer.holding = checkpoint_cache_holding(&pool, cache, offer.manifest, err)))
        return -1;
    struct file_list contents = manifest_contents(&pool, offer.manifest);
    call->patience_ms = PATIENCE_MS;
    const Dt__VersionStep *asked =
        rpc_send(call, &offer, err) < 0 ? NULL : rpc_expect(call, &pool, err);
    for (size_t i = 0; asked && i < asked->n_wanted; i++) {
        const Dt__WantedFile *wanted = asked->wanted[i];
        if (wanted->index >= contents.count || i >= contents.count ||
            contents.files[wanted->index]->kind != DT__FILE_KIND__FILE_REGULAR)
            return dt_fail(err, DT_EPROTO, NULL, "asked for a file that the version lacks");
        if (give_file(call, cache, contents.files[wanted->index], wanted->offset, meter, err) < 0)
            return -1;
    }
    return asked ? 0 : -1;
}

static char *partial_path(struct pool *pool, const char *cache, const Dt__File *file)
{
    return pool_printf(pool, "%s.partial", checkpoint_cache_content_path(pool, cache, file));
}

static int take_file(struct rpc_call *call, const char *cache, const Dt__File *file,
                     uint64_t offset, struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *partial = partial_path(&pool, cache, file);
    AUTO(io_close) int fd = open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    uint64_t bytes;
    if (fd < 0 || ftruncate(fd, (off_t)offset) < 0 ||
        checkpoint_cache_pour(fd, -1, &hash, &bytes) < 0)
        return dt_fail_errno(err, "cannot keep a copy of %s", file->path);
    while (bytes < file->size) {
        AUTO(pool_free) struct pool scratch = {0};
        const Dt__VersionStep *step = rpc_expect(call, &scratch, err);
        if (!step)
            return -1;
        if (step->data.len == 0 || step->data.len > file->size - bytes)
            return dt_fail(err, DT_EPROTO, NULL, "%s is not of its listed size", file->path);
        if (io_write_all(fd, step->data.data, step->data.len, NEVER) < 0)
            return dt_fail_errno(err, "cannot keep a copy of %s", file->path);
        crypto_generichash_update(&hash, step->data.data, step->data.len);
        bytes += step->data.len;
        meter_add(meter, step->data.len);
    }
    if (!checkpoint_cache_hash_matches(&hash, file)) {
        unlink(partial);
        return dt_fail(err, DT_EPROTO, NULL, "%s arrived damaged", file->path);
    }
    if (rename(partial, checkpoint_cache_content_path(&pool, cache, file)) < 0)
        return dt_fail_errno(err, "cannot keep a copy of %s", file->path);
    return 0;
}

struct need {
    const Dt__File *content;
    uint32_t index;
    int urgency;
};

/* A copy that breaks off then holds what the next version is most likely to share. */
static int compare_needs(const void *left, const void *right)
{
    const struct need *one = left, *other = right;
    int64_t a = one->content->modified_ns, b = other->content->modified_ns;
    if (one->urgency != other->urgency)
        return other->urgency - one->urgency;
    return a != b ? (a < b) - (a > b) : (one->index > other->index) - (one->index < other->index);
}

static int urgency_of(const Dt__Manifest *manifest, const char *path)
{
    if (*manifest->resume && file_path_is_within(manifest->resume, path))
        return 2;
    return file_path_is_within(manifest->folder, path);
}

/* Returns the bytes to come. Equal contents come once, and the newest save's come first. */
static uint64_t choose_wanted(struct pool *pool, const char *cache, const Dt__VersionStep *offer,
                              const Dt__Holding *own, Dt__VersionStep *asked)
{
    struct file_list contents = manifest_contents(pool, offer->manifest), by_content = {0};
    for (uint32_t i = 0; i < contents.count; i++) {
        if (holding_has(own, i) || !holding_has(offer->holding, i))
            continue;
        Dt__File *entry = NEW_MESSAGE(pool, file);
        entry->path = partial_path(pool, cache, contents.files[i]);
        entry->stamp = i;
        file_list_add(pool, &by_content, entry);
    }
    file_list_sort(&by_content);
    struct need *needs = POOL_NEW(pool, struct need, by_content.count + 1);
    for (size_t i = 0; i < by_content.count; i++) {
        const Dt__File *content = contents.files[by_content.files[i]->stamp];
        needs[i] = (struct need){content, (uint32_t)by_content.files[i]->stamp,
                                 urgency_of(offer->manifest, content->path)};
        if (offer->manifest->format == 1) /* its giver takes them only in order */
            needs[i].urgency = -(int)needs[i].index;
    }
    qsort(needs, by_content.count, sizeof *needs, compare_needs);
    uint64_t bytes = 0;
    for (const struct need *need = needs; need < needs + by_content.count; need++) {
        struct stat info;
        Dt__WantedFile *wanted = NEW_MESSAGE(pool, wanted_file);
        wanted->index = need->index;
        if (stat(partial_path(pool, cache, need->content), &info) == 0)
            wanted->offset = MIN((uint64_t)info.st_size, need->content->size);
        bytes += need->content->size - wanted->offset;
        POOL_APPEND(pool, asked->wanted, asked->n_wanted, wanted);
    }
    return bytes;
}

int checkpoint_cache_take(struct rpc_call *call, const char *cache, const Dt__Version *expected,
                          struct transfer_meter meter, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    call->patience_ms = FIRST_REPLY_MS;
    const Dt__VersionStep *offer = rpc_expect(call, &pool, err);
    if (!offer || manifest_check(offer->manifest, err) < 0)
        return -1;
    if (expected && version_compare(expected, offer->manifest->version) != 0)
        return dt_fail(err, DT_EPROTO, NULL, "another version was sent");
    const Dt__Holding *own = checkpoint_cache_holding(&pool, cache, offer->manifest, err);
    if (!own)
        return -1;
    Dt__VersionStep asked = DT__VERSION_STEP__INIT;
    uint64_t bytes = choose_wanted(&pool, cache, offer, own, &asked);
    if (checkpoint_cache_check_room(cache, bytes, bytes, err) < 0 ||
        checkpoint_cache_save_manifest(cache, offer->manifest, err) < 0 ||
        rpc_send(call, &asked, err) < 0)
        return -1;
    struct file_list contents = manifest_contents(&pool, offer->manifest);
    for (size_t i = 0; i < asked.n_wanted; i++)
        if (take_file(call, cache, contents.files[asked.wanted[i]->index], asked.wanted[i]->offset,
                      meter, err) < 0)
            return -1;
    return 0;
}

int checkpoint_cache_pull(struct link *link, const char *cache, const Dt__Version *version,
                          bool doubts, struct transfer_meter meter, struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__VersionStep request = DT__VERSION_STEP__INIT;
    request.version = (Dt__Version *)version;
    request.doubts = doubts;
    if (rpc_begin(&call, link, "ReadVersion", &request, NEVER, err) < 0 ||
        checkpoint_cache_take(&call, cache, version, meter, err) < 0)
        return -1;
    return rpc_finish(&call, err);
}

int checkpoint_cache_push(struct link *link, const char *cache, const Dt__Version *version,
                          struct transfer_meter meter, struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, "WriteVersion", NULL, NEVER, err) < 0 ||
        checkpoint_cache_give(&call, cache, version, meter, err) < 0)
        return -1;
    return rpc_finish(&call, err);
}
