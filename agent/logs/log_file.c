#include "agent/logs/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_receive.h"

#define OPEN_FLAGS (O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

enum {
    NAME_CHOICES = 8
};

static char *path_of(struct pool *pool, struct log_place place, unsigned choice)
{
    if (choice < 2)
        return pool_printf(pool, "%s%s.log", place.stem, choice ? ".dtrain" : "");
    return pool_printf(pool, "%s.dtrain-%u.log", place.stem, choice);
}

static char *older_path_of(struct pool *pool, struct log_place place, unsigned choice)
{
    return pool_printf(pool, "%s.1", path_of(pool, place, choice));
}

static bool is_ours(struct log_place place, const char *path, struct stat *info)
{
    return lstat(path, info) == 0 && own_logs_vouch_for(place.state_folder, info);
}

/* To the first name for an older log, from `choice` on, that is not the script's. */
static void make_older(struct log_place place, const char *path, unsigned choice)
{
    AUTO(pool_free) struct pool pool = {0};
    for (; choice < NAME_CHOICES; choice++) {
        const char *older = older_path_of(&pool, place, choice);
        struct stat replaced;
        bool replaces = is_ours(place, older, &replaced);
        if (!replaces && file_exists(older))
            continue;
        if (rename(path, older) == 0 && replaces)
            own_logs_forget(place.state_folder, replaced.st_ino);
        return;
    }
}

/* Returns the path of the log that dtrain last wrote, or NULL. An empty one is removed, so that
 * a script never finds one that could not show a truncation. */
static char *find_ours(struct pool *pool, struct log_place place, unsigned *choice,
                       struct stat *info)
{
    for (unsigned i = 0; i < NAME_CHOICES; i++) {
        char *path = path_of(pool, place, i);
        if (!is_ours(place, path, info))
            continue;
        if (info->st_size > 0) {
            *choice = i;
            return path;
        }
        unlink(path);
        own_logs_forget(place.state_folder, info->st_ino);
    }
    return NULL;
}

static bool record(const struct log_file *file, uint64_t arriving, int64_t modified_ns)
{
    return own_logs_put(file->slot,
                        (struct own_log){file->inode, file->open.size, arriving, modified_ns});
}

static void take_up(struct log_file *file, int fd, const struct stat *info)
{
    shared_file_open(&file->open, fd, (uint64_t)info->st_size);
    file->inode = info->st_ino;
    file->slot = own_logs_slot(file->place.state_folder, file->inode);
    record(file, 0, 0);
}

static void let_go(struct log_file *file)
{
    shared_file_close(&file->open);
    io_close(&file->slot.fd);
}

/* Passes over the first `skipped` bytes of the workers' output, and writes the rest to `fd` unless
 * that is negative. Returns how much output the spool has. */
static uint64_t replay(struct spool *spool, uint64_t skipped, int fd)
{
    AUTO(buf_free) struct buf records = {0}, text = {0};
    uint64_t total = 0;
    for (struct spool_reader reader = {0}; !reader.caught_up; text.len = 0) {
        spool_read(spool, &reader, &records);
        struct log_record one;
        for (size_t at = 0, length; at < records.len; at += length) {
            if (!(length = log_record_parse(records.data + at, records.len - at, &one)))
                break;
            if (one.source < 0)
                continue;
            size_t unwanted = skipped > total ? MIN(skipped - total, one.size) : 0;
            buf_add(&text, one.data + unwanted, one.size - unwanted);
            total += one.size;
        }
        if (fd >= 0)
            io_write_all(fd, text.data, text.len, 0);
    }
    return total;
}

/* Never in the place of another file. */
static bool give_name(const char *draft, const char *path)
{
    if (link(draft, path) == 0)
        return true;
    return errno != EEXIST && !file_exists(path) && rename(draft, path) == 0; /* no hard links */
}

/* The file has its first bytes before it has its name: a script's truncation of an empty one would
 * not show. They are `data` if that is all that is owed, and else come from the spool. */
static void create(struct log_file *file, const char *data, size_t size)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *draft =
        pool_printf(&pool, "%s/" PARTIAL_FILE_PREFIX "log-%s", path_parent(&pool, file->place.stem),
                    text_random_hex(&pool, 8));
    int fd = open(draft, OPEN_FLAGS | O_CREAT | O_EXCL, 0666);
    if (fd < 0)
        return;
    if (file->owed == size) {
        io_write_all(fd, data, size, 0);
    } else {
        uint64_t total = replay(file->spool, UINT64_MAX, -1);
        replay(file->spool, total - MIN(total, file->owed), fd);
    }
    struct stat info = {0};
    fstat(fd, &info);
    take_up(file, fd, &info);
    bool is_named = false;
    for (unsigned i = file->choice; i < NAME_CHOICES && !is_named && (info.st_size || !file->owed);
         i++)
        if ((is_named = give_name(draft, path_of(&pool, file->place, i))))
            file->choice = i;
    unlink(draft);
    file->owed = 0;
    if (is_named)
        return;
    own_logs_put(file->slot, (struct own_log){0});
    let_go(file);
}

static bool has_its_name(const struct log_file *file)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    if (lstat(path_of(&pool, file->place, file->choice), &info) < 0)
        return errno != ENOENT;
    return info.st_ino == file->inode;
}

static void withdraw(struct log_file *file, bool is_last_chance)
{
    if (file->ceded.fd >= 0 && shared_file_withdraw(&file->ceded, is_last_chance))
        shared_file_close(&file->ceded);
}

/* The script has opened our file to write, or removed it, or put its own in that place. */
static void cede(struct log_file *file)
{
    AUTO(pool_free) struct pool pool = {0};
    withdraw(file, true);
    file->owed += file->open.size;
    if (has_its_name(file) || !shared_file_is_untouched(&file->open)) {
        file->ceded = file->open;
        file->open.fd = -1;
        withdraw(file, false);
    }
    own_logs_put(file->slot, (struct own_log){0});
    let_go(file);
    /* A script that rotates its own log will want this name too. */
    const char *older = older_path_of(&pool, file->place, 0);
    if (is_ours(file->place, older, &(struct stat){0}))
        make_older(file->place, older, 1);
    file->choice = 1;
}

static void check(struct log_file *file)
{
    if (file->open.fd >= 0 && !(has_its_name(file) && shared_file_is_untouched(&file->open)))
        cede(file);
}

static void finish(struct log_file *file)
{
    struct stat info;
    if (file->open.fd >= 0 && fstat(file->open.fd, &info) == 0)
        record(file, 0, stat_modified_ns(&info));
    let_go(file);
}

static bool reopen(struct log_file *file)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    const char *path = find_ours(&pool, file->place, &file->choice, &info);
    int fd = path ? open(path, OPEN_FLAGS) : -1;
    if (fd >= 0)
        take_up(file, fd, &info);
    return fd >= 0;
}

static void rotate(struct log_file *file)
{
    AUTO(pool_free) struct pool pool = {0};
    check(file);
    if (file->open.fd < 0)
        return;
    const char *path = path_of(&pool, file->place, file->choice);
    bool has_company = file->open.has_company;
    finish(file);
    /* A script that has yet to write through its descriptor would follow it to the older name. */
    if (has_company && shared_file_has_writer(path) && reopen(file))
        cede(file);
    else
        make_older(file->place, path, file->choice);
}

void log_file_open(struct log_file *file, struct log_place place, uint64_t limit,
                   struct spool *spool)
{
    *file = (struct log_file){place, limit, spool, .open.fd = -1, .ceded.fd = -1, .slot.fd = -1};
    if (!reopen(file)) /* an earlier attempt's log may have been replaced by the script's */
        file->owed = MIN(replay(spool, UINT64_MAX, -1), limit);
}

void log_file_write(struct log_file *file, const char *data, size_t size)
{
    if (file->open.fd >= 0 && file->open.size + size > file->limit)
        rotate(file);
    if (file->open.fd >= 0) {
        record(file, size, 0);
        if (has_its_name(file) && shared_file_append(&file->open, data, size) != SHARED_TAKEN)
            return;
        cede(file);
    }
    file->owed += size;
    create(file, data, size);
}

void log_file_tick(struct log_file *file)
{
    withdraw(file, false);
    check(file);
    if (file->open.fd < 0 && file->owed && file->choice)
        create(file, "", 0);
}

void log_file_close(struct log_file *file)
{
    check(file);
    withdraw(file, true);
    if (file->open.fd < 0)
        create(file, "", 0);
    finish(file);
}

void log_file_set_aside(struct log_place place)
{
    AUTO(pool_free) struct pool pool = {0};
    unsigned choice;
    const char *path = find_ours(&pool, place, &choice, &(struct stat){0});
    if (path)
        make_older(place, path, choice);
}

bool log_file_is_dtrains(const char *state_folder, const struct stat *info)
{
    return own_logs_contain(state_folder, info);
}
