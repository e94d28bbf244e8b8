#include "lib/files/file_send.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

#include "common/clock.h"
#include "common/io.h"

#define BATCH_BYTES (256 * KIB)

enum {
    BATCH_PIECES = 512,
    UNCOMPRESSED_RUN = 64 /* batches sent as they are after one that did not shrink */
};

struct sender {
    struct life_sign sign;
    struct transfer_meter meter;
    struct pool pool; /* this batch's pieces */
    Dt__Transfer batch;
    struct buf data, squeezed;
    ZSTD_CCtx *compressor;
    int uncompressed_left;
};

int life_sign_show(struct life_sign *sign, struct dt_err *err)
{
    int64_t now = clock_ms();
    if (!sign->shown_at)
        sign->shown_at = now;
    if (!sign->call || now - sign->shown_at < SECONDS(5))
        return 0;
    sign->shown_at = now;
    return rpc_send(sign->call, &(Dt__Transfer)DT__TRANSFER__INIT, err);
}

/* Never blocks on a pipe that has taken the file's place. Only a regular file can be leased, as
 * the agent's log is for each write, and that is waited out. */
static int open_regular(int root_fd, const char *path, struct stat *info)
{
    int fd = openat(root_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == EWOULDBLOCK)
        fd = openat(root_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && (fstat(fd, info) < 0 || !S_ISREG(info->st_mode))) {
        io_close(&fd);
        errno = ENOENT;
    }
    return fd;
}

int file_hash(struct pool *pool, int root_fd, const char *path, struct life_sign *sign,
              ProtobufCBinaryData *hash, struct dt_err *err)
{
    struct stat info;
    AUTO(io_close) int fd = open_regular(root_fd, path, &info);
    if (fd < 0)
        return 0;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, crypto_generichash_BYTES);
    uint8_t chunk[64 * KIB];
    for (ssize_t got; (got = read(fd, chunk, sizeof chunk));) {
        if (got < 0)
            return dt_fail_errno(err, "cannot read %s", path);
        crypto_generichash_update(&state, chunk, (size_t)got);
        if (life_sign_show(sign, err) < 0)
            return -1;
    }
    hash->len = crypto_generichash_BYTES;
    hash->data = pool_alloc(pool, hash->len);
    return crypto_generichash_final(&state, hash->data, hash->len);
}

static void fill_batch(struct sender *sender)
{
    struct buf *chosen = &sender->data;
    if (sender->uncompressed_left > 0) {
        sender->uncompressed_left--;
    } else if (chosen->len > 0 && sender->compressor) {
        size_t worthwhile = chosen->len - chosen->len / 8;
        size_t size = ZSTD_compressCCtx(sender->compressor, buf_reserve(&sender->squeezed, MIB),
                                        worthwhile, chosen->data, chosen->len, 1);
        sender->batch.compressed = !ZSTD_isError(size);
        sender->uncompressed_left = sender->batch.compressed ? 0 : UNCOMPRESSED_RUN;
        if (sender->batch.compressed) {
            sender->batch.data = (ProtobufCBinaryData){size, (uint8_t *)sender->squeezed.data};
            return;
        }
    }
    sender->batch.data = (ProtobufCBinaryData){chosen->len, (uint8_t *)chosen->data};
}

static int flush(struct sender *sender, struct dt_err *err)
{
    fill_batch(sender);
    if (rpc_check(sender->sign.call, err) < 0 ||
        rpc_send(sender->sign.call, &sender->batch, err) < 0)
        return -1;
    meter_add(sender->meter, sender->data.len);
    sender->data.len = 0;
    sender->batch = (Dt__Transfer)DT__TRANSFER__INIT;
    pool_free(&sender->pool);
    return 0;
}

/* `info` is given with a file's first piece. */
static int add_piece(struct sender *sender, Dt__PieceKind kind, const struct stat *info,
                     size_t length, struct dt_err *err)
{
    Dt__Piece *piece = NEW_MESSAGE(&sender->pool, piece);
    piece->kind = kind;
    piece->length = (uint32_t)length;
    if (info) {
        piece->file = NEW_MESSAGE(&sender->pool, file);
        file_describe(piece->file, info);
    }
    POOL_APPEND(&sender->pool, sender->batch.pieces, sender->batch.n_pieces, piece);
    sender->data.len += length;
    bool full = sender->data.len == BATCH_BYTES || sender->batch.n_pieces == BATCH_PIECES;
    return full ? flush(sender, err) : 0;
}

/* Stops at the size that the file had when it was opened, as a log may grow for ever. */
static int send_contents(struct sender *sender, int fd, const char *path, const struct stat *opened,
                         struct dt_err *err)
{
    uint64_t left = (uint64_t)opened->st_size;
    for (const struct stat *first = opened;; first = NULL) {
        size_t room = MIN(BATCH_BYTES - sender->data.len, left);
        ssize_t got = room ? read(fd, buf_reserve(&sender->data, room), room) : 0;
        if (got < 0)
            return dt_fail_errno(err, "cannot read %s", path);
        left -= (uint64_t)got;
        Dt__PieceKind kind = DT__PIECE_KIND__PIECE_MORE;
        if (left == 0 || got == 0) {
            struct stat now;
            bool steady =
                !left && fstat(fd, &now) == 0 && stat_modified_ns(&now) == stat_modified_ns(opened);
            kind = steady ? DT__PIECE_KIND__PIECE_LAST : DT__PIECE_KIND__PIECE_TORN;
        }
        if (add_piece(sender, kind, first, (size_t)got, err) < 0)
            return -1;
        if (kind != DT__PIECE_KIND__PIECE_MORE)
            return 0;
    }
}

static int send_file(struct sender *sender, int root_fd, const Dt__File *wanted, struct dt_err *err)
{
    const char *path = *wanted->origin ? wanted->origin : wanted->path;
    struct stat info;
    AUTO(io_close) int fd = open_regular(root_fd, path, &info);
    if (fd < 0 && errno == ENOENT)
        return add_piece(sender, DT__PIECE_KIND__PIECE_VANISHED, NULL, 0, err);
    if (fd < 0)
        return dt_fail_errno(err, "cannot read %s", path);

    ProtobufCBinaryData own = {0};
    if (wanted->hash.len && file_hash(&sender->pool, root_fd, path, &sender->sign, &own, err) < 0)
        return -1;
    if (own.len && own.len == wanted->hash.len && !memcmp(own.data, wanted->hash.data, own.len))
        return add_piece(sender, DT__PIECE_KIND__PIECE_SAME, &info, 0, err);
    return send_contents(sender, fd, path, &info, err);
}

static void sender_free(struct sender *sender)
{
    pool_free(&sender->pool);
    buf_free(&sender->data);
    buf_free(&sender->squeezed);
    ZSTD_freeCCtx(sender->compressor);
}

int file_send_all(struct rpc_call *call, int root_fd, const struct file_list *wanted,
                  struct transfer_meter meter, struct dt_err *err)
{
    AUTO(sender_free)
    struct sender sender = {
        .sign.call = call,
        .meter = meter,
        .batch = DT__TRANSFER__INIT,
        .compressor = ZSTD_createCCtx(),
    };
    for (size_t i = 0; i < wanted->count; i++)
        if (send_file(&sender, root_fd, wanted->files[i], err) < 0)
            return -1;
    sender.batch.last = true;
    return flush(&sender, err);
}
