#include "lib/files/file_receive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"

#define BATCH_LIMIT MIB
#define GROWTH_ALLOWANCE (256 * MIB) /* a file may have grown since it was listed */

enum {
    IDLE_BATCH_ALLOWANCE = 720 /* an hour of life signs; one more is allowed for each MiB */
};

struct receiver {
    struct file_sink *sink;
    const struct file_list *wanted;
    size_t index;
    const char *draft_name;
    struct buf folder_path; /* which folder `folder_fd` is */
    int folder_fd, draft_fd;
    Dt__File described;
    uint64_t room, idle_batches_left;
    struct buf expanded;
    ZSTD_DCtx *decompressor;
};

/* Opens, making it if need be, a folder below the sink's root. Overwrites `path`. */
static int open_folder(const struct file_sink *sink, char *path)
{
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC | (sink->untrusted ? O_NOFOLLOW : 0);
    int fd = openat(sink->root_fd, ".", flags);
    for (char *name; fd >= 0 && (name = text_split(&path, '/'));) {
        int inner = openat(fd, name, flags);
        if (inner < 0 && errno == ENOENT && (mkdirat(fd, name, 0777) == 0 || errno == EEXIST))
            inner = openat(fd, name, flags);
        io_close(&fd);
        fd = inner;
    }
    return fd;
}

/* ".." may only lead the target: after a link's name it could climb from anywhere. */
bool file_link_stays_inside(const Dt__File *link)
{
    const char *target = link->target, *rest;
    while ((rest = text_after(target, "./")))
        target = rest;
    for (const char *at = link->path; (rest = text_after(target, "../")); target = rest)
        if (!(at = strchr(at + 1, '/')))
            return false;
    AUTO(pool_free) struct pool pool = {0};
    size_t length = strlen(target) - text_ends_with(target, "/");
    return file_path_is_safe(pool_copy(&pool, target, length));
}

static int make_link(int folder_fd, const Dt__File *file)
{
    const char *name = path_base(file->path);
    char present[FILE_PATH_LIMIT + 1] = "";
    if (readlinkat(folder_fd, name, present, FILE_PATH_LIMIT) > 0 &&
        text_equal(present, file->target))
        return 0;
    unlinkat(folder_fd, name, 0);
    return symlinkat(file->target, folder_fd, name);
}

int file_sink_make(struct file_sink *sink, const Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    bool is_link = file->kind == DT__FILE_KIND__FILE_LINK;
    if (is_link && sink->untrusted && !file_link_stays_inside(file)) {
        strings_add(sink->pool, &sink->notes,
                    pool_printf(sink->pool, "%s was left out: it is a link to %s", file->path,
                                file->target));
        return 0;
    }
    char *path = path_join(&pool, sink->prefix, file->path);
    AUTO(io_close) int fd = open_folder(sink, is_link ? path_parent(&pool, path) : path);
    if (fd < 0 || (is_link && make_link(fd, file) < 0))
        return dt_fail_errno(err, "cannot make %s", file->path);
    if (!is_link && !sink->untrusted)
        fchmod(fd, (file->mode & 0777) | 0700);
    return 0;
}

static const char *current_path(const struct receiver *receiver)
{
    return receiver->wanted->files[receiver->index]->path;
}

static int enter_folder(struct receiver *receiver)
{
    AUTO(pool_free) struct pool pool = {0};
    char *path =
        path_parent(&pool, path_join(&pool, receiver->sink->prefix, current_path(receiver)));
    if (receiver->folder_fd >= 0 && text_equal(path, buf_text(&receiver->folder_path)))
        return 0;
    io_close(&receiver->folder_fd);
    receiver->folder_path.len = 0;
    buf_add_text(&receiver->folder_path, path);
    receiver->folder_fd = open_folder(receiver->sink, path);
    return receiver->folder_fd < 0 ? -1 : 0;
}

static void apply_attributes(int fd, const Dt__File *file, bool untrusted)
{
    const int64_t billion = 1000000000;
    int64_t fraction = (file->modified_ns % billion + billion) % billion;
    struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {.tv_sec = file->modified_ns / billion - (file->modified_ns % billion < 0),
         .tv_nsec = fraction},
    };
    /* Some file systems keep neither, and the contents matter more. */
    fchmod(fd, untrusted ? (file->mode & 0755) | 0600 : file->mode & 0777);
    futimens(fd, times);
}

static void refresh_attributes(const struct receiver *receiver, const Dt__File *described)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct file_sink *sink = receiver->sink;
    if (sink->untrusted)
        return;
    const char *path = path_join(&pool, sink->prefix, current_path(receiver));
    AUTO(io_close) int fd = openat(sink->root_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        apply_attributes(fd, described, false);
}

static int begin_file(struct receiver *receiver, const Dt__File *described)
{
    receiver->described = *described;
    uint64_t listed = receiver->wanted->files[receiver->index]->size;
    receiver->room = listed + listed / 2 + GROWTH_ALLOWANCE;
    if (enter_folder(receiver) < 0)
        return -1;
    receiver->draft_fd = openat(receiver->folder_fd, receiver->draft_name,
                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return receiver->draft_fd < 0 ? -1 : 0;
}

static int finish_file(struct receiver *receiver)
{
    apply_attributes(receiver->draft_fd, &receiver->described, receiver->sink->untrusted);
    if ((receiver->sink->durable && fsync(receiver->draft_fd) < 0) ||
        renameat(receiver->folder_fd, receiver->draft_name, receiver->folder_fd,
                 path_base(current_path(receiver))) < 0)
        return -1;
    io_close(&receiver->draft_fd);
    receiver->sink->written++;
    return 0;
}

static void note(const struct receiver *receiver, const char *what)
{
    struct file_sink *sink = receiver->sink;
    strings_add(sink->pool, &sink->notes,
                pool_printf(sink->pool, "%s %s", current_path(receiver), what));
}

/* Some file systems give no figures. */
static bool exceeds_the_disk(const struct file_sink *sink, uint64_t size)
{
    struct statvfs disk;
    return sink->untrusted && size > GROWTH_ALLOWANCE && fstatvfs(sink->root_fd, &disk) == 0 &&
           disk.f_blocks && size > (uint64_t)disk.f_bavail * disk.f_frsize;
}

static int write_piece(struct receiver *receiver, const Dt__Piece *piece, const uint8_t *data,
                       struct dt_err *err)
{
    uint64_t listed = receiver->wanted->files[receiver->index]->size;
    if (receiver->draft_fd < 0 && exceeds_the_disk(receiver->sink, listed))
        return dt_fail(err, DT_ELIMIT, "a folder on another disk",
                       "%s is %s, which is more than the disk has free", current_path(receiver),
                       format_size(listed).text);
    if (receiver->draft_fd < 0 && begin_file(receiver, piece->file) < 0)
        return dt_fail_errno(err, "cannot write %s", current_path(receiver));
    if (piece->length > receiver->room)
        return dt_fail(err, DT_ELIMIT, "again once it has been written",
                       "%s is far larger than it was listed", current_path(receiver));
    receiver->room -= piece->length;
    if (io_write_all(receiver->draft_fd, data, piece->length, NEVER) < 0 ||
        (piece->kind != DT__PIECE_KIND__PIECE_MORE && finish_file(receiver) < 0))
        return dt_fail_errno(err, "cannot write %s", current_path(receiver));
    if (piece->kind == DT__PIECE_KIND__PIECE_TORN)
        note(receiver, "changed while it was being copied");
    return 0;
}

static int take_piece(struct receiver *receiver, const Dt__Piece *piece, const uint8_t *data,
                      struct dt_err *err)
{
    bool between_files = receiver->draft_fd < 0;
    bool vanished = between_files && piece->kind == DT__PIECE_KIND__PIECE_VANISHED;
    if (receiver->index == receiver->wanted->count || (between_files && !vanished && !piece->file))
        return dt_fail(err, DT_EPROTO, NULL, "received part of a file that was not asked for");
    if (vanished)
        note(receiver, "disappeared before it could be copied");
    else if (between_files && piece->kind == DT__PIECE_KIND__PIECE_SAME)
        refresh_attributes(receiver, piece->file);
    else if (write_piece(receiver, piece, data, err) < 0)
        return -1;
    receiver->index += receiver->draft_fd < 0;
    return 0;
}

static int take_batch(struct receiver *receiver, const Dt__Transfer *batch, struct dt_err *err)
{
    ProtobufCBinaryData data = batch->data;
    if (batch->compressed) {
        data.data = (uint8_t *)buf_reserve(&receiver->expanded, BATCH_LIMIT);
        data.len = ZSTD_decompressDCtx(receiver->decompressor, data.data, BATCH_LIMIT,
                                       batch->data.data, batch->data.len);
        if (ZSTD_isError(data.len))
            return dt_fail(err, DT_EPROTO, NULL, "received data that does not decompress");
    }
    size_t used = 0, index_before = receiver->index;
    for (size_t i = 0; i < batch->n_pieces; used += batch->pieces[i++]->length) {
        if (batch->pieces[i]->length > data.len - used)
            return dt_fail(err, DT_EPROTO, NULL, "received a piece of a file without its data");
        if (take_piece(receiver, batch->pieces[i], data.len ? data.data + used : NULL, err) < 0)
            return -1;
    }
    if (used == 0 && receiver->index == index_before && receiver->idle_batches_left-- == 0)
        return dt_fail(err, DT_EPROTO, NULL, "the transfer gets no further");
    meter_add(receiver->sink->meter, used);
    return 0;
}

static void receiver_free(struct receiver *receiver)
{
    if (receiver->draft_fd >= 0)
        unlinkat(receiver->folder_fd, receiver->draft_name, 0);
    io_close(&receiver->draft_fd);
    io_close(&receiver->folder_fd);
    buf_free(&receiver->folder_path);
    buf_free(&receiver->expanded);
    ZSTD_freeDCtx(receiver->decompressor);
}

int file_receive_all(struct rpc_call *call, struct file_sink *sink, const struct file_list *wanted,
                     struct dt_err *err)
{
    AUTO(receiver_free)
    struct receiver receiver = {
        .sink = sink,
        .wanted = wanted,
        .draft_name =
            pool_printf(sink->pool, PARTIAL_FILE_PREFIX "%s", text_random_hex(sink->pool, 8)),
        .folder_fd = -1,
        .draft_fd = -1,
        .idle_batches_left = IDLE_BATCH_ALLOWANCE + file_list_bytes(wanted) / MIB,
        .decompressor = ZSTD_createDCtx(),
    };
    for (bool last = false; !last;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__Transfer *batch = rpc_expect(call, &pool, err);
        if (!batch || take_batch(&receiver, batch, err) < 0)
            return -1;
        last = batch->last;
    }
    if (receiver.index < wanted->count)
        return dt_fail(err, DT_EPROTO, NULL, "the transfer ended before %s",
                       current_path(&receiver));
    return 0;
}
