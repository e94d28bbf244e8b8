#include "agent/workspace/setup_inputs.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent/workspace/code.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_send.h"

#define RECORD "setup-inputs"

struct setup_watch {
    struct workspace *workspace;
    struct pool *pool;
    struct file_list code;
    bool *was_read; /* for each file of the code */
    int fd;
    struct strings folders; /* by watch descriptor */
    bool has_missed_some;
};

static const char *record_path(const struct workspace *workspace, struct pool *pool)
{
    return path_join(pool, path_parent(pool, workspace->record_path), RECORD);
}

static const Dt__StoredCode *load_record(const struct workspace *workspace, struct pool *pool)
{
    struct dt_err ignored; /* setup then runs again */
    return message_load(pool, &dt__stored_code__descriptor, record_path(workspace, pool), &ignored);
}

/* Led by the workspace itself, whose listing a setup may read too. */
static struct file_list list_code(const struct workspace *workspace, struct pool *pool)
{
    struct file_list pushed = code_last_pushed(workspace, pool), all = {0};
    Dt__File *top = NEW_MESSAGE(pool, file);
    top->kind = DT__FILE_KIND__FILE_FOLDER;
    file_list_add(pool, &all, top);
    for (size_t i = 0; i < pushed.count; i++)
        file_list_add(pool, &all, pushed.files[i]);
    return all;
}

/* What a folder lists of the code, so that a new module changes it and a job's output does not. */
static ProtobufCBinaryData hash_listing(struct pool *pool, const struct file_list *code,
                                        const char *folder)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, crypto_generichash_BYTES);
    for (size_t i = 0; i < code->count; i++) {
        const Dt__File *file = code->files[i];
        const char *name = *folder ? path_below(folder, file->path) : file->path;
        if (!name || strchr(name, '/'))
            continue;
        crypto_generichash_update(&state, (const uint8_t *)name, strlen(name) + 1);
        crypto_generichash_update(&state, (const uint8_t *)file->target, strlen(file->target) + 1);
    }
    ProtobufCBinaryData hash = {crypto_generichash_BYTES,
                                pool_alloc(pool, crypto_generichash_BYTES)};
    crypto_generichash_final(&state, hash.data, hash.len);
    return hash;
}

/* Empty if it is gone, or cannot be read. */
static ProtobufCBinaryData hash_input(struct pool *pool, int root_fd, const struct file_list *code,
                                      const Dt__File *input)
{
    ProtobufCBinaryData hash = {0};
    if (input->kind == DT__FILE_KIND__FILE_FOLDER)
        return hash_listing(pool, code, input->path);
    file_hash(pool, root_fd, input->path, &(struct life_sign){0}, &hash, &(struct dt_err){0});
    return hash;
}

static int compare_with_path(const void *path, const void *file)
{
    return strcmp(path, (*(Dt__File *const *)file)->path);
}

static void mark_read(struct setup_watch *watch, const char *path)
{
    Dt__File **files = watch->code.files,
             **found = bsearch(path, files, watch->code.count, sizeof(void *), compare_with_path);
    if (found)
        watch->was_read[found - files] = true;
}

static void watch_folder(struct setup_watch *watch, const char *folder)
{
    AUTO(pool_free) struct pool scratch = {0};
    int number =
        inotify_add_watch(watch->fd, path_join(&scratch, watch->workspace->path, folder), IN_OPEN);
    watch->has_missed_some |= number < 0;
    while (number >= 0 && watch->folders.count <= (size_t)number)
        strings_add(watch->pool, &watch->folders, folder);
}

struct setup_watch *setup_watch_begin(struct workspace *workspace, struct pool *pool)
{
    struct setup_watch *watch = POOL_NEW(pool, struct setup_watch, 1);
    *watch = (struct setup_watch){workspace, pool, list_code(workspace, pool),
                                  .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    watch->was_read = POOL_NEW(pool, bool, watch->code.count);
    for (size_t i = 0; i < watch->code.count; i++)
        if (watch->code.files[i]->kind == DT__FILE_KIND__FILE_FOLDER)
            watch_folder(watch, watch->code.files[i]->path);
    /* A tool such as make opens only what has changed since its last run. */
    const Dt__StoredCode *earlier = load_record(workspace, pool);
    for (size_t i = 0; earlier && i < earlier->n_files; i++)
        mark_read(watch, earlier->files[i]->path);
    return watch;
}

void setup_watch_drain(struct setup_watch *watch)
{
    _Alignas(struct inotify_event) char events[16 * KIB];
    for (ssize_t size; (size = read(watch->fd, events, sizeof events)) > 0;) {
        AUTO(pool_free) struct pool scratch = {0};
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const void *)at;
            at += sizeof *event + event->len;
            watch->has_missed_some |= (event->mask & IN_Q_OVERFLOW) != 0;
            if (event->wd < 0 || (size_t)event->wd >= watch->folders.count)
                continue;
            const char *folder = watch->folders.items[event->wd];
            mark_read(watch, event->len ? path_join(&scratch, folder, event->name) : folder);
        }
    }
}

bool setup_watch_end(struct setup_watch *watch)
{
    setup_watch_drain(watch);
    io_close(&watch->fd);
    struct dt_err ignored; /* the caller has setup run again */
    AUTO(io_close) int root_fd = workspace_open(watch->workspace, &ignored);
    Dt__StoredCode record = DT__STORED_CODE__INIT;
    for (size_t i = 0; i < watch->code.count; i++) {
        const Dt__File *file = watch->code.files[i];
        if (!watch->was_read[i] && !watch->has_missed_some)
            continue;
        Dt__File *input = NEW_MESSAGE(watch->pool, file);
        input->path = file->path;
        input->kind = file->kind;
        input->hash = hash_input(watch->pool, root_fd, &watch->code, file);
        POOL_APPEND(watch->pool, record.files, record.n_files, input);
    }
    return root_fd >= 0 && message_save(record_path(watch->workspace, watch->pool), &record,
                                        SURVIVES_CRASH, &ignored) == 0;
}

const char *setup_inputs_find_change(struct workspace *workspace, struct pool *pool)
{
    const Dt__StoredCode *record = load_record(workspace, pool);
    AUTO(io_close) int root_fd = workspace_open(workspace, &(struct dt_err){0});
    if (!record || root_fd < 0)
        return "the code";
    struct file_list code = list_code(workspace, pool);
    for (size_t i = 0; i < record->n_files; i++) {
        const Dt__File *input = record->files[i];
        ProtobufCBinaryData now = hash_input(pool, root_fd, &code, input);
        if (now.len != input->hash.len ||
            (now.len && memcmp(now.data, input->hash.data, now.len) != 0))
            return *input->path ? input->path : "the list of the code's files";
    }
    return NULL;
}
