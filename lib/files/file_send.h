/* The sending half of a transfer of file contents. */
#pragma once

#include "lib/files/file_list.h"

/* Told of every step of a transfer. `advance` may be NULL. */
struct transfer_meter {
    void (*advance)(void *context, uint64_t bytes);
    void *context;
};

/* Sends the contents of `wanted`, in order. A file that has the hash asked about is not sent. */
int file_send_all(struct rpc_call *call, int root_fd, const struct file_list *wanted,
                  struct transfer_meter meter, struct dt_err *err);

/* Keeps the other end of a call from timing out during long work. Start `shown_at` at 0. */
struct life_sign {
    struct rpc_call *call; /* NULL if nobody is waiting */
    int64_t shown_at;
};

int life_sign_show(struct life_sign *sign, struct dt_err *err);

/* Sets `hash` (in `pool`) from a regular file's contents, or leaves it if there is no such file. */
int file_hash(struct pool *pool, int root_fd, const char *path, struct life_sign *sign,
              ProtobufCBinaryData *hash, struct dt_err *err);

static inline void meter_add(struct transfer_meter meter, uint64_t bytes)
{
    if (meter.advance)
        meter.advance(meter.context, bytes);
}
