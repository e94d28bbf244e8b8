#include "proto/tls_link.h"

#include <nng/nng.h>
#include <nng/supplemental/tls/tls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/pool.h"
#include "common/thread.h"

#define LOOK_INTERVAL_MS 500

enum {
    LENGTH_BYTES = 4
};

/* One operation at a time. We time it ourselves, because nng never times out a send that is
 * waiting for the peer's part of the handshake. */
struct operation {
    nng_aio *aio;
    struct monitor lock;
    bool done;
};

struct tls_link {
    struct link link;
    nng_stream_dialer *dialer; /* on the calling side */
    nng_stream *stream;
    struct operation sending, receiving;
    struct buf outgoing;
};

struct tls_listener {
    nng_stream_listener *listener;
};

static int fail_nng(struct dt_err *err, const char *doing, int code)
{
    switch (code) {
    case NNG_EPEERAUTH:
    case NNG_ECRYPTO:
        return dt_fail(err, DT_EDENIED, NULL, "%s: TLS refused the credentials", doing);
    case NNG_ETIMEDOUT:
        return dt_fail(err, DT_ETIMEOUT, NULL, "%s: no answer in time", doing);
    default:
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "%s: %s", doing, nng_strerror(code));
    }
}

static void on_done(void *argument)
{
    struct operation *operation = argument;
    HOLD(&operation->lock);
    operation->done = true;
    monitor_notify(&operation->lock);
}

static bool await_done(struct operation *operation, int64_t deadline)
{
    HOLD(&operation->lock);
    while (!operation->done)
        if (!monitor_wait(&operation->lock, deadline) && !operation->done)
            return false;
    operation->done = false;
    return true;
}

/* nng reports a broken connection only to operations that are waiting at that moment. Later
 * sends seem to succeed and later receives hang, so the socket itself has to be asked. */
static bool is_connected(nng_stream *stream)
{
    nng_sockaddr peer;
    return nng_stream_get_addr(stream, NNG_OPT_REMADDR, &peer) == 0;
}

static int finish(nng_stream *stream, struct operation *operation, int64_t deadline)
{
    for (;;) {
        int64_t next_look = clock_after(LOOK_INTERVAL_MS);
        if (await_done(operation, MIN(next_look, deadline)))
            return nng_aio_result(operation->aio);
        int code = !is_connected(stream) ? NNG_ECONNSHUT : clock_left(deadline) ? 0 : NNG_ETIMEDOUT;
        if (code) {
            nng_stream_close(stream);
            await_done(operation, NEVER);
            return code;
        }
    }
}

static int move_all(nng_stream *stream, struct operation *operation,
                    void (*start)(nng_stream *, nng_aio *), void *data, size_t size,
                    int64_t deadline)
{
    for (size_t done = 0; done < size; done += nng_aio_count(operation->aio)) {
        nng_iov rest = {.iov_buf = (char *)data + done, .iov_len = size - done};
        nng_aio_set_iov(operation->aio, 1, &rest);
        start(stream, operation->aio);
        int code = finish(stream, operation, deadline);
        if (code)
            return code;
    }
    return 0;
}

static int tls_admit(struct link *link, int64_t deadline, struct dt_err *err)
{
    /* nng delivers no byte until the peer has shown the owner's certificate. */
    (void)deadline;
    (void)err;
    link->role = ROLE_OWNER;
    return 0;
}

static int tls_send(struct link *link, const void *frame, size_t size, int64_t deadline,
                    struct dt_err *err)
{
    struct tls_link *tls = (struct tls_link *)link;
    if (!is_connected(tls->stream))
        return fail_nng(err, "sending", NNG_ECONNSHUT);
    tls->outgoing.len = 0;
    le_put(buf_reserve(&tls->outgoing, LENGTH_BYTES), size, LENGTH_BYTES);
    tls->outgoing.len = LENGTH_BYTES;
    buf_add(&tls->outgoing, frame, size);
    int code = move_all(tls->stream, &tls->sending, nng_stream_send, tls->outgoing.data,
                        tls->outgoing.len, deadline);
    return code ? fail_nng(err, "sending", code) : 0;
}

static int tls_receive(struct link *link, struct buf *frame, int64_t deadline, struct dt_err *err)
{
    struct tls_link *tls = (struct tls_link *)link;
    uint8_t length[LENGTH_BYTES];
    int code =
        move_all(tls->stream, &tls->receiving, nng_stream_recv, length, sizeof length, deadline);
    if (code)
        return fail_nng(err, "receiving", code);
    size_t size = le_get(length, sizeof length);
    if (link_check_size(link, size, err) < 0)
        return -1;
    frame->len = 0;
    code = move_all(tls->stream, &tls->receiving, nng_stream_recv, buf_reserve(frame, size), size,
                    deadline);
    frame->len = size;
    return code ? fail_nng(err, "receiving", code) : 0;
}

static void tls_abort(struct link *link)
{
    nng_stream_close(((struct tls_link *)link)->stream);
}

static void tls_destroy(struct link *link)
{
    struct tls_link *tls = (struct tls_link *)link;
    nng_aio_free(tls->sending.aio);
    nng_aio_free(tls->receiving.aio);
    monitor_destroy(&tls->sending.lock);
    monitor_destroy(&tls->receiving.lock);
    if (tls->stream) {
        nng_stream_close(tls->stream);
        nng_stream_free(tls->stream);
    }
    if (tls->dialer) {
        nng_stream_dialer_close(tls->dialer);
        nng_stream_dialer_free(tls->dialer);
    }
    buf_free(&tls->outgoing);
    free(tls);
}

static const struct link_ops tls_ops = {tls_admit, tls_send, tls_receive, tls_abort, tls_destroy};

static int tls_link_init(struct tls_link *tls)
{
    tls->link = (struct link){.ops = &tls_ops, .fd = -1, .frame_limit = LINK_FRAME_LIMIT};
    monitor_init(&tls->sending.lock);
    monitor_init(&tls->receiving.lock);
    int code = nng_aio_alloc(&tls->sending.aio, on_done, &tls->sending);
    return code ? code : nng_aio_alloc(&tls->receiving.aio, on_done, &tls->receiving);
}

/* Waits for the dial or accept that was started on `tls->receiving`, unless `code` is a failure. */
static struct link *finish_connecting(struct tls_link *tls, int code, int64_t deadline,
                                      struct dt_err *err)
{
    if (!code && !await_done(&tls->receiving, deadline)) {
        nng_aio_abort(tls->receiving.aio, NNG_ETIMEDOUT);
        await_done(&tls->receiving, NEVER);
    }
    if (!code)
        code = nng_aio_result(tls->receiving.aio);
    if (code) {
        fail_nng(err, "cannot connect", code);
        tls_destroy(&tls->link);
        return NULL;
    }
    tls->stream = nng_aio_get_output(tls->receiving.aio, 0);
    nng_stream_set_bool(tls->stream, NNG_OPT_TCP_NODELAY, true);
    nng_stream_set_bool(tls->stream, NNG_OPT_TCP_KEEPALIVE, true);
    return &tls->link;
}

static void drop_config(nng_tls_config **config)
{
    if (*config)
        nng_tls_config_free(*config);
}

static int configure(nng_tls_config **config, nng_tls_mode mode, const struct tls_identity *own)
{
    int code = nng_tls_config_alloc(config, mode);
    if (!code)
        code = nng_tls_config_auth_mode(*config, NNG_TLS_AUTH_MODE_REQUIRED);
    if (!code)
        code = nng_tls_config_ca_chain(*config, own->peer_certificate, NULL);
    if (!code)
        code = nng_tls_config_own_cert(*config, own->certificate, own->private_key, NULL);
    if (!code && mode == NNG_TLS_MODE_CLIENT)
        code = nng_tls_config_server_name(*config, TLS_SERVER_NAME);
    return code;
}

struct url {
    char text[320];
};

static struct url make_url(const char *host, int port)
{
    struct url url;
    bool v6 = strchr(host, ':');
    snprintf(url.text, sizeof url.text, "tls+tcp://%s%s%s:%d", v6 ? "[" : "", host, v6 ? "]" : "",
             port);
    return url;
}

struct link *tls_link_dial(const char *host, int port, const struct tls_identity *identity,
                           int64_t deadline, struct dt_err *err)
{
    AUTO(drop_config) nng_tls_config *config = NULL;
    struct tls_link *tls = xcalloc(1, sizeof *tls);
    int code = tls_link_init(tls);
    if (!code)
        code = nng_stream_dialer_alloc(&tls->dialer, make_url(host, port).text);
    if (!code)
        code = configure(&config, NNG_TLS_MODE_CLIENT, identity);
    if (!code)
        code = nng_stream_dialer_set_ptr(tls->dialer, NNG_OPT_TLS_CONFIG, config);
    if (!code)
        nng_stream_dialer_dial(tls->dialer, tls->receiving.aio);
    return finish_connecting(tls, code, deadline, err);
}

static int listen_on(const char *host, int port, const struct tls_identity *identity,
                     nng_stream_listener **listener)
{
    AUTO(drop_config) nng_tls_config *config = NULL;
    int code = nng_stream_listener_alloc(listener, make_url(host, port).text);
    if (code)
        return code;
    code = configure(&config, NNG_TLS_MODE_SERVER, identity);
    if (!code)
        code = nng_stream_listener_set_ptr(*listener, NNG_OPT_TLS_CONFIG, config);
    if (!code)
        code = nng_stream_listener_listen(*listener);
    if (code)
        nng_stream_listener_free(*listener);
    return code;
}

struct tls_listener *tls_listen(const char *host, int port, const struct tls_identity *identity,
                                struct dt_err *err)
{
    nng_stream_listener *listener;
    int code = listen_on(host ? host : "::", port, identity, &listener);
    if (code && !host)
        code = listen_on("0.0.0.0", port, identity, &listener);
    if (code) {
        dt_err_set(err, DT_EFAILED, NULL, "cannot listen on port %d: %s", port, nng_strerror(code));
        return NULL;
    }
    struct tls_listener *made = xcalloc(1, sizeof *made);
    made->listener = listener;
    return made;
}

int tls_listener_port(const struct tls_listener *listener)
{
    int port = 0;
    nng_stream_listener_get_int(listener->listener, NNG_OPT_TCP_BOUND_PORT, &port);
    return port;
}

struct link *tls_accept(struct tls_listener *listener, struct dt_err *err)
{
    struct tls_link *tls = xcalloc(1, sizeof *tls);
    int code = tls_link_init(tls);
    if (!code)
        nng_stream_listener_accept(listener->listener, tls->receiving.aio);
    return finish_connecting(tls, code, NEVER, err);
}
