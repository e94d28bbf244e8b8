/* The stream port: libsodium's secretstream over any connected socket.
 *
 * Both ends hold a shared key, and mix it with a key exchange that is new for each connection.
 * docs/reference/protocol.md gives the bytes. */
#pragma once

#include "proto/link.h"

enum {
    STREAM_KEY_BYTES = 32
};

/* Takes ownership of `fd`. DT_EDENIED if the other end is not `node_id`, or has another key. */
struct link *stream_link_open(int fd, enum role role, const uint8_t key[STREAM_KEY_BYTES],
                              const char *node_id, int64_t deadline, struct dt_err *err);

struct stream_keys {
    const char *node_id;
    /* Gives the key that proves `role`, or returns false if there is none. */
    bool (*find)(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES]);
    void *context;
};

/* Takes ownership of `fd`; `keys` must outlive the link. The caller has proved its role once the
 * first frame has been received. */
struct link *stream_link_accept(int fd, const struct stream_keys *keys);
/* Whether an accepted link was admitted by this key. A role's key changes with each job. */
bool stream_link_has_key(const struct link *link, const uint8_t key[STREAM_KEY_BYTES]);
