#include "coordinator/results/output_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_receive.h"

static uint64_t hash_of(const char *text)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)text, strlen(text), NULL, 0);
    return le_get(hash, 8);
}

static uint64_t stamp_of(const char *path, const Dt__File *file)
{
    AUTO(pool_free) struct pool pool = {0};
    return hash_of(pool_printf(&pool, "%llu %lld %s", (unsigned long long)file->size,
                               (long long)file->modified_ns, path));
}

static int compare_stamps(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool is_known(const struct output_folder *output, uint64_t stamp)
{
    const Dt__StoredStamps *known = output->earlier;
    return known->n_stamps &&
           bsearch(&stamp, known->stamps, known->n_stamps, sizeof stamp, compare_stamps);
}

static void add(struct output_folder *output, uint64_t stamp)
{
    Dt__StoredStamps *added = &output->added;
    if (!is_known(output, stamp))
        POOL_APPEND(output->pool, added->stamps, added->n_stamps, stamp);
}

void output_folder_mark(const char *folder)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *real = path_real(&pool, folder);
    if (real)
        home_list_add("fetched", real);
}

int output_folder_make(const char *folder, struct dt_err *err)
{
    bool is_new = !file_exists(folder);
    if (folder_make(folder, 0777, err) < 0)
        return -1;
    if (is_new)
        output_folder_mark(folder);
    return 0;
}

int output_folder_open(struct output_folder *output, struct pool *pool, const char *folder,
                       const char *run_id, struct dt_err *err)
{
    *output = (struct output_folder){.pool = pool, .folder = folder};
    if (output_folder_make(folder, err) < 0)
        return -1;
    const char *real = path_real(pool, folder);
    if (!real)
        return dt_fail_errno(err, "cannot open %s", folder);
    uint64_t key = hash_of(pool_printf(pool, "%s %s", run_id, real));
    const char *path = home_path(pool, "fetched-files/%016llx", (unsigned long long)key);
    /* With a record that cannot be read, nothing counts as the run's, and so nothing is lost. */
    struct dt_err why;
    const Dt__StoredStamps *stored = message_load(pool, &dt__stored_stamps__descriptor, path, &why);
    output->earlier = stored ? stored : NEW_MESSAGE(pool, stored_stamps);
    if (stored || why.code == DT_ENOTFOUND)
        output->record_path = path;
    else
        say_warning("%s", why.msg);
    return 0;
}

bool output_folder_owns(const struct output_folder *output, const char *path,
                        const struct stat *info)
{
    Dt__File file;
    file_describe(&file, info);
    return is_known(output, stamp_of(path, &file));
}

static int make_aside(struct output_folder *output, struct dt_err *err)
{
    struct pool *pool = output->pool;
    time_t now = time(NULL);
    struct tm local;
    char when[32] = "";
    if (localtime_r(&now, &local))
        strftime(when, sizeof when, "%Y%m%d-%H%M%S", &local);
    /* The random end keeps a node from naming it. */
    const char *aside = path_join(
        pool, output->folder, pool_printf(pool, "earlier-%s-%s", when, text_random_hex(pool, 3)));
    if (mkdir(aside, 0777) < 0)
        return dt_fail_errno(err, "cannot make the folder %s", aside);
    output_folder_mark(aside);
    output->aside = aside;
    return 0;
}

static int move_aside(struct output_folder *output, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!output->aside && make_aside(output, err) < 0)
        return -1;
    const char *from = path_join(&pool, output->folder, path),
               *to = path_join(&pool, output->aside, path);
    if (folder_make(path_parent(&pool, to), 0777, err) < 0)
        return -1;
    if (rename(from, to) < 0)
        return dt_fail_errno(err, "cannot move %s out of the results' way", from);
    output->moved++;
    return 0;
}

/* Returns 1 if there is something at `path`, and 0 if there is not. */
static int look(const struct output_folder *output, struct pool *pool, const char *path,
                Dt__File *found, struct dt_err *err)
{
    const char *whole = path_join(pool, output->folder, path);
    struct stat info;
    if (lstat(whole, &info) < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot look at %s", whole);
    *found = (Dt__File)DT__FILE__INIT;
    file_describe(found, &info);
    found->path = (char *)path;
    if (!S_ISLNK(info.st_mode))
        return 1;
    found->target = pool_alloc(pool, FILE_PATH_LIMIT + 1);
    return readlink(whole, found->target, FILE_PATH_LIMIT) < 0
               ? dt_fail_errno(err, "cannot look at %s", whole)
               : 1;
}

/* Returns 1 if `path` is a folder, and 0 if it is free to become one. A link that leads outside
 * was put there on purpose, and stays, though nothing is written through it. */
static int clear_for_folder(struct output_folder *output, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__File found;
    int result = look(output, &pool, path, &found, err);
    if (result <= 0 || found.kind == DT__FILE_KIND__FILE_FOLDER)
        return result;
    if (found.kind == DT__FILE_KIND__FILE_LINK && !file_link_stays_inside(&found))
        return 0;
    return move_aside(output, path, err);
}

/* The same for each folder that leads to `path`. */
static int clear_parents(struct output_folder *output, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int result = 1;
    for (const char *slash = path; result > 0 && (slash = strchr(slash + 1, '/'));)
        result = clear_for_folder(output, pool_copy(&pool, path, (size_t)(slash - path)), err);
    return result;
}

static bool is_same(const Dt__File *found, const Dt__File *file)
{
    if (found->kind != file->kind)
        return false;
    return file->kind == DT__FILE_KIND__FILE_LINK ? text_equal(found->target, file->target)
                                                  : stamp_of("", found) == stamp_of("", file);
}

int output_folder_expect(struct output_folder *output, const char *path, const Dt__File *file,
                         struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (file->kind == DT__FILE_KIND__FILE_REGULAR) /* in case the fetch is cut short */
        add(output, stamp_of(path, file));
    int result = clear_parents(output, path, err);
    if (result > 0 && file->kind == DT__FILE_KIND__FILE_FOLDER)
        return clear_for_folder(output, path, err) < 0 ? -1 : 0;
    Dt__File found;
    if (result <= 0 || (result = look(output, &pool, path, &found, err)) <= 0)
        return result;
    bool may_stay = is_same(&found, file) || is_known(output, stamp_of(path, &found));
    return may_stay ? 0 : move_aside(output, path, err);
}

/* `path` and all below it, but for folders. Follows no link at `path`. */
static int list_files(const struct output_folder *output, struct pool *pool, const char *path,
                      struct file_list *files, struct dt_err *err)
{
    Dt__File *found = POOL_NEW(pool, Dt__File, 1);
    int result = look(output, pool, path, found, err);
    if (result <= 0)
        return result;
    if (found->kind != DT__FILE_KIND__FILE_FOLDER) {
        file_list_add(pool, files, found);
        return 0;
    }
    struct strings names;
    if (folder_list(pool, AT_FDCWD, path_join(pool, output->folder, path), &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (list_files(output, pool, path_join(pool, path, names.items[i]), files, err) < 0)
            return -1;
    return 0;
}

int output_folder_displace(struct output_folder *output, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = {0};
    int result = clear_parents(output, path, err);
    if (result < 0 || list_files(output, &pool, path, &files, err) < 0)
        return -1;
    if (result == 0 && files.count)
        return dt_fail(err, DT_EEXISTS, "another folder", "%s lies behind a link in %s", path,
                       output->folder);
    if (result == 0)
        return 0;
    for (size_t i = 0; i < files.count; i++)
        if (!is_known(output, stamp_of(files.files[i]->path, files.files[i])))
            return move_aside(output, path, err);
    return 1;
}

int output_folder_vacate(struct output_folder *output, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int result = output_folder_displace(output, path, err);
    return result > 0 ? path_remove(path_join(&pool, output->folder, path), err) : result;
}

void output_folder_claim(struct output_folder *output, const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = {0};
    struct dt_err ignored; /* what is not claimed is moved aside the next time */
    list_files(output, &pool, path, &files, &ignored);
    for (size_t i = 0; i < files.count; i++)
        add(output, stamp_of(files.files[i]->path, files.files[i]));
}

int output_folder_take(struct output_folder *output, const char *draft, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = {0};
    AUTO(io_close) int root_fd = open(output->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_sink sink = {.root_fd = root_fd, .prefix = "", .untrusted = true, .pool = &pool};
    if (list_files(&(struct output_folder){.folder = draft}, &pool, "", &files, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        const char *path = files.files[i]->path, *to = path_join(&pool, output->folder, path);
        if (output_folder_expect(output, path, files.files[i], err) < 0)
            return -1;
        Dt__File parent = {.path = path_parent(&pool, path), .kind = DT__FILE_KIND__FILE_FOLDER};
        if (file_sink_make(&sink, &parent, err) < 0) /* which follows no link */
            return -1;
        if (rename(path_join(&pool, draft, path), to) < 0)
            return dt_fail_errno(err, "cannot write %s", to);
    }
    return path_remove(draft, err);
}

void output_folder_flush(struct output_folder *output)
{
    struct pool *pool = output->pool;
    if (output->moved)
        say("what was in the results' way (%zu item%s) is now in %s", output->moved,
            text_plural(output->moved), output->aside);
    output->moved = 0;
    if (!output->added.n_stamps)
        return;
    Dt__StoredStamps *all = NEW_MESSAGE(pool, stored_stamps);
    all->stamps = output->added.stamps;
    all->n_stamps = output->added.n_stamps;
    output->added = (Dt__StoredStamps){0};
    for (size_t i = 0; i < output->earlier->n_stamps; i++)
        POOL_APPEND(pool, all->stamps, all->n_stamps, output->earlier->stamps[i]);
    qsort(all->stamps, all->n_stamps, sizeof *all->stamps, compare_stamps);
    output->earlier = all;
    struct dt_err err;
    if (output->record_path &&
        (folder_make(path_parent(pool, output->record_path), 0700, &err) < 0 ||
         message_save(output->record_path, all, SURVIVES_CRASH, &err) < 0))
        say_warning("%s", err.msg);
}
