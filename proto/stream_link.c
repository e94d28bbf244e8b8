#include "proto/stream_link.h"

#include <errno.h>
#include <poll.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/pool.h"
#include "proto/sealer.h"

#define MAGIC "dtrain1"
#define AES_FLAG ((uint64_t)1 << 31) /* in a frame's length */

enum {
    LENGTH_BYTES = 4,
    TAG_BYTES = crypto_secretstream_xchacha20poly1305_ABYTES,
    HEADER_BYTES = crypto_secretstream_xchacha20poly1305_HEADERBYTES,
};

struct opening {
    char magic[sizeof MAGIC - 1];
    uint8_t role;
    uint8_t public_key[crypto_kx_PUBLICKEYBYTES];
};

struct answer {
    uint8_t public_key[crypto_kx_PUBLICKEYBYTES];
    uint8_t header[HEADER_BYTES];
    uint8_t proof[TAG_BYTES]; /* an empty message, which only a holder of the key can seal */
};

struct secrets {
    uint8_t shared[STREAM_KEY_BYTES];
    uint8_t private_key[crypto_kx_SECRETKEYBYTES];
    uint8_t receive[crypto_kx_SESSIONKEYBYTES], send[crypto_kx_SESSIONKEYBYTES];
};

struct stream_link {
    struct link link;
    const struct stream_keys *keys;
    uint8_t admitted_key[STREAM_KEY_BYTES];
    struct sealer sealing, unsealing;
    struct buf outgoing, incoming;
};

static void wipe(struct secrets *secrets)
{
    sodium_memzero(secrets, sizeof *secrets);
}

static int fail_io(struct dt_err *err, const char *doing)
{
    if (errno == ETIMEDOUT)
        return dt_fail(err, DT_ETIMEOUT, NULL, "%s: no answer in time", doing);
    return dt_fail_errno(err, "%s", doing);
}

/* Binds both session keys to the shared key, the role, the two public keys and the node. */
static void bind_keys(struct secrets *secrets, const struct opening *opening,
                      const struct answer *answer, const char *node_id)
{
    uint8_t *keys[] = {secrets->receive, secrets->send};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        crypto_generichash_state hash;
        crypto_generichash_init(&hash, secrets->shared, sizeof secrets->shared,
                                crypto_kx_SESSIONKEYBYTES);
        crypto_generichash_update(&hash, keys[i], crypto_kx_SESSIONKEYBYTES);
        crypto_generichash_update(&hash, (const uint8_t *)opening, sizeof *opening);
        crypto_generichash_update(&hash, answer->public_key, sizeof answer->public_key);
        crypto_generichash_update(&hash, (const uint8_t *)node_id, strlen(node_id));
        crypto_generichash_final(&hash, keys[i], crypto_kx_SESSIONKEYBYTES);
    }
}

static int stream_admit(struct link *link, int64_t deadline, struct dt_err *err)
{
    struct stream_link *stream = (struct stream_link *)link;
    AUTO(wipe) struct secrets secrets = {0};
    struct opening opening;
    struct answer answer;
    uint8_t header[HEADER_BYTES];
    /* A member that has dialled several of our addresses at once uses only one. */
    if (io_wait(link->fd, POLLIN, deadline) == 0 && recv(link->fd, &opening, 1, MSG_PEEK) <= 0)
        return dt_fail(err, DT_ECANCELLED, NULL, "the caller left without a word");
    if (io_read_all(link->fd, &opening, sizeof opening, deadline) < 0)
        return fail_io(err, "in the handshake");
    if (memcmp(opening.magic, MAGIC, sizeof opening.magic) != 0 || !opening.role ||
        opening.role & (opening.role - 1) || opening.role > ROLE_ON_ROSTER)
        return dt_fail(err, DT_EPROTO, NULL, "the caller does not speak this protocol");
    link->role = opening.role;
    if (!stream->keys->find(stream->keys->context, link->role, secrets.shared))
        return dt_fail(err, DT_ESTATE, NULL, "the caller's role has no key here");
    memcpy(stream->admitted_key, secrets.shared, sizeof secrets.shared);

    crypto_kx_keypair(answer.public_key, secrets.private_key);
    if (crypto_kx_server_session_keys(secrets.receive, secrets.send, answer.public_key,
                                      secrets.private_key, opening.public_key) != 0)
        return dt_fail(err, DT_EDENIED, NULL, "the caller's public key is not usable");
    bind_keys(&secrets, &opening, &answer,
              link->role == ROLE_ENROLLER ? "" : stream->keys->node_id);
    sealer_begin(&stream->sealing, secrets.send, answer.header);
    sealer_seal(&stream->sealing, CIPHER_CHACHA, "", 0, answer.proof);
    if (io_write_all(link->fd, &answer, sizeof answer, deadline) < 0 ||
        io_read_all(link->fd, header, sizeof header, deadline) < 0)
        return fail_io(err, "in the handshake, so the caller may hold another key");
    sealer_begin_opening(&stream->unsealing, secrets.receive, header);
    return 0;
}

static int call_handshake(struct stream_link *stream, enum role role, const uint8_t *key,
                          const char *node_id, int64_t deadline, struct dt_err *err)
{
    AUTO(wipe) struct secrets secrets = {0};
    struct opening opening = {.role = (uint8_t)role};
    struct answer answer;
    uint8_t header[HEADER_BYTES], nothing[1];
    memcpy(secrets.shared, key, sizeof secrets.shared);
    memcpy(opening.magic, MAGIC, sizeof opening.magic);
    crypto_kx_keypair(opening.public_key, secrets.private_key);
    if (io_write_all(stream->link.fd, &opening, sizeof opening, deadline) < 0 ||
        io_read_all(stream->link.fd, &answer, sizeof answer, deadline) < 0)
        return fail_io(err, "in the handshake");

    if (crypto_kx_client_session_keys(secrets.receive, secrets.send, opening.public_key,
                                      secrets.private_key, answer.public_key) != 0)
        return dt_fail(err, DT_EDENIED, NULL, "the other end's public key is not usable");
    bind_keys(&secrets, &opening, &answer, node_id);
    sealer_begin_opening(&stream->unsealing, secrets.receive, answer.header);
    if (!sealer_open(&stream->unsealing, CIPHER_CHACHA, answer.proof, 0, nothing))
        return dt_fail(err, DT_EDENIED, NULL, "the other end is another node, or has another key");
    sealer_begin(&stream->sealing, secrets.send, header);
    if (io_write_all(stream->link.fd, header, sizeof header, deadline) < 0)
        return fail_io(err, "in the handshake");
    return 0;
}

static int stream_send(struct link *link, const void *frame, size_t size, int64_t deadline,
                       struct dt_err *err)
{
    struct stream_link *stream = (struct stream_link *)link;
    enum cipher cipher = link->both_have_aes ? CIPHER_AES : CIPHER_CHACHA;
    size_t total = LENGTH_BYTES + size + cipher_overhead(cipher);
    uint8_t *sealed = (uint8_t *)buf_reserve(&stream->outgoing, total);
    le_put(sealed, size | (cipher == CIPHER_AES ? AES_FLAG : 0), LENGTH_BYTES);
    sealer_seal(&stream->sealing, cipher, frame, size, sealed + LENGTH_BYTES);
    return io_write_all(link->fd, sealed, total, deadline) < 0 ? fail_io(err, "sending") : 0;
}

static int stream_receive(struct link *link, struct buf *frame, int64_t deadline,
                          struct dt_err *err)
{
    struct stream_link *stream = (struct stream_link *)link;
    uint8_t length[LENGTH_BYTES];
    if (io_read_all(link->fd, length, sizeof length, deadline) < 0)
        return fail_io(err, "receiving");
    size_t size = le_get(length, sizeof length) & ~AES_FLAG;
    enum cipher cipher = le_get(length, sizeof length) & AES_FLAG ? CIPHER_AES : CIPHER_CHACHA;
    if (link_check_size(link, size, err) < 0)
        return -1;
    uint8_t *sealed = (uint8_t *)buf_reserve(&stream->incoming, size + TAG_BYTES);
    if (io_read_all(link->fd, sealed, size + cipher_overhead(cipher), deadline) < 0)
        return fail_io(err, "receiving");
    frame->len = 0;
    if (!sealer_open(&stream->unsealing, cipher, sealed, size, buf_reserve(frame, size)))
        return dt_fail(err, DT_EDENIED, NULL, "a frame was altered, or sealed with another key");
    frame->len = size;
    return 0;
}

static void stream_abort(struct link *link)
{
    shutdown(link->fd, SHUT_RDWR);
}

static void stream_destroy(struct link *link)
{
    struct stream_link *stream = (struct stream_link *)link;
    io_close(&link->fd);
    buf_free(&stream->outgoing);
    buf_free(&stream->incoming);
    sodium_memzero(stream, sizeof *stream);
    free(stream);
}

static const struct link_ops stream_ops = {stream_admit, stream_send, stream_receive, stream_abort,
                                           stream_destroy};

struct link *stream_link_accept(int fd, const struct stream_keys *keys)
{
    struct stream_link *stream = xcalloc(1, sizeof *stream);
    stream->link = (struct link){
        .ops = &stream_ops, .fd = io_nonblocking(fd), .frame_limit = LINK_FRAME_LIMIT};
    stream->keys = keys;
    return &stream->link;
}

bool stream_link_has_key(const struct link *link, const uint8_t key[STREAM_KEY_BYTES])
{
    const struct stream_link *stream = (const struct stream_link *)link;
    return link->ops == &stream_ops &&
           sodium_memcmp(stream->admitted_key, key, STREAM_KEY_BYTES) == 0;
}

struct link *stream_link_open(int fd, enum role role, const uint8_t key[STREAM_KEY_BYTES],
                              const char *node_id, int64_t deadline, struct dt_err *err)
{
    struct link *link = stream_link_accept(fd, NULL);
    if (call_handshake((struct stream_link *)link, role, key, node_id, deadline, err) < 0)
        link_free(&link);
    return link;
}
