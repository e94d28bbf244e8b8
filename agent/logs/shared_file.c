#define _GNU_SOURCE
#include "agent/logs/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"

#define OPENING_MS 20 /* for an open() that has begun to do its truncating */
#define QUIET_MS 20

/* By way of the kernel, which fails where a plain access past the file's end would be SIGBUS. */
static bool copy_mark(const struct shared_file *file, void *to, const void *from)
{
    return write(file->pipe[1], from, sizeof file->mark) == sizeof file->mark &&
           read(file->pipe[0], to, sizeof file->mark) == sizeof file->mark;
}

/* A script that rewrites the file with the lines that it has printed leaves the same size and
 * bytes as one that appends. But truncating a file also drops the private copies of its pages, so
 * a mark in such a copy tells the two apart. */
static void set_mark(struct shared_file *file)
{
    randombytes_buf(&file->mark, sizeof file->mark);
    char *page = mmap(NULL, sizeof file->mark, PROT_READ | PROT_WRITE, MAP_PRIVATE, file->fd, 0);
    if (page == MAP_FAILED)
        return;
    if (pipe2(file->pipe, O_CLOEXEC | O_NONBLOCK) == 0 && copy_mark(file, page, &file->mark))
        file->page = page;
    else
        munmap(page, sizeof file->mark);
}

static bool has_mark(const struct shared_file *file)
{
    uint64_t found;
    return file->page && copy_mark(file, &found, file->page) && found == file->mark;
}

static uint64_t size_now(const struct shared_file *file)
{
    struct stat info;
    return fstat(file->fd, &info) == 0 ? (uint64_t)info.st_size : 0;
}

void shared_file_open(struct shared_file *file, int fd, uint64_t size)
{
    *file = (struct shared_file){.fd = fd, .size = size, .pipe = {-1, -1}};
    set_mark(file);
}

bool shared_file_is_untouched(const struct shared_file *file)
{
    return size_now(file) == file->size && (!file->page || has_mark(file));
}

static bool take_lease(int fd, int kind)
{
    fcntl(fd, F_SETSIG, SIGURG); /* which is ignored, where the usual SIGIO would kill */
    return fcntl(fd, F_SETLEASE, kind) == 0;
}

bool shared_file_has_writer(const char *path)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || !take_lease(fd, F_RDLCK))
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

/* Makes others' open() wait until let_others_in(). EAGAIN if one has the file open already; some
 * file systems refuse outright. */
static bool keep_others_out(const struct shared_file *file)
{
    return take_lease(file->fd, F_WRLCK);
}

static void let_others_in(const struct shared_file *file)
{
    fcntl(file->fd, F_SETLEASE, F_UNLCK);
}

/* The file was truncated just before our write, and its new writer is writing over that. */
static void take_back_rest(const struct shared_file *file, uint64_t at, const char *data,
                           size_t size)
{
    AUTO(buf_free) struct buf found = {0};
    if (pread(file->fd, buf_reserve(&found, size + 1), size + 1, (off_t)at) != (ssize_t)size)
        return;
    while (size && found.data[size - 1] == data[size - 1])
        size--;
    if (ftruncate(file->fd, (off_t)(at + size)) < 0)
        return;
}

static enum shared_write append_checked(struct shared_file *file, const char *data, size_t size)
{
    if (!shared_file_is_untouched(file))
        return SHARED_TAKEN;
    ssize_t written = write(file->fd, data, size);
    if (written <= 0)
        return SHARED_FAILED;
    uint64_t at = (uint64_t)(lseek(file->fd, 0, SEEK_CUR) - written);
    if (at == file->size) {
        file->size += (uint64_t)written;
        return SHARED_WRITTEN;
    }
    if (has_mark(file)) {
        file->stray_at = at;
        file->stray_size = (uint64_t)written;
    } else {
        take_back_rest(file, at, data, (size_t)written);
    }
    return SHARED_TAKEN;
}

enum shared_write shared_file_append(struct shared_file *file, const char *data, size_t size)
{
    bool is_alone = keep_others_out(file), has_company = !is_alone && errno == EAGAIN;
    if (has_company && !file->has_company)
        clock_sleep(OPENING_MS);
    file->has_company = has_company;
    enum shared_write result = append_checked(file, data, size);
    if (is_alone)
        let_others_in(file);
    return result;
}

/* Moves the bytes from `from` to `end`, or to the file's end, down to `*to`, and advances that. */
static bool move_down(int fd, uint64_t from, uint64_t end, uint64_t *to)
{
    char chunk[64 * KIB];
    while (from < end) {
        ssize_t got = pread(fd, chunk, MIN(sizeof chunk, end - from), (off_t)from);
        if (got <= 0)
            return got == 0;
        if (pwrite(fd, chunk, (size_t)got, (off_t)*to) != got)
            return false;
        from += (uint64_t)got;
        *to += (uint64_t)got;
    }
    return true;
}

/* In place, because the other program may go on writing through its descriptor. */
static bool cut_out_ours(const struct shared_file *file)
{
    uint64_t stray_at = file->stray_size ? file->stray_at : file->size, kept = 0;
    return fcntl(file->fd, F_SETFL, 0) == 0 && /* or pwrite() would append */
           move_down(file->fd, file->size, stray_at, &kept) &&
           move_down(file->fd, stray_at + file->stray_size, UINT64_MAX, &kept) &&
           ftruncate(file->fd, (off_t)kept) == 0;
}

static bool is_quiet(const struct shared_file *file)
{
    uint64_t before = size_now(file);
    clock_sleep(QUIET_MS);
    return size_now(file) == before;
}

bool shared_file_withdraw(struct shared_file *file, bool is_last_chance)
{
    if (!has_mark(file)) /* ours have gone, or cannot be told from theirs */
        return true;
    bool is_alone = keep_others_out(file);
    if (!is_alone && !is_last_chance && !is_quiet(file))
        return false;
    if (has_mark(file) && size_now(file) >= file->size)
        cut_out_ours(file);
    if (is_alone)
        let_others_in(file);
    return true;
}

void shared_file_close(struct shared_file *file)
{
    if (file->fd < 0)
        return;
    if (file->page)
        munmap(file->page, sizeof file->mark);
    io_close(&file->pipe[0]);
    io_close(&file->pipe[1]);
    io_close(&file->fd);
}
