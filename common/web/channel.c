#include "common/web/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "common/web/trust.h"

#define CONNECT_MS SECONDS(10)
#define LOOK_MS 200
#define PROXY_REPLY_LIMIT (16 * KIB)

struct channel {
    int fd;
    bool is_secure;
    int64_t patience_ms;
    struct cancellation cancellation;
    mbedtls_ssl_context tls;
    struct dt_err trouble; /* beneath TLS */
};

static int await(struct channel *channel, short events)
{
    for (int64_t deadline = clock_after(channel->patience_ms); clock_left(deadline);) {
        if (cancellation_is_due(channel->cancellation))
            return dt_fail(&channel->trouble, DT_ECANCELLED, NULL, "stopped");
        if (io_wait(channel->fd, events, clock_after(LOOK_MS)) == 0)
            return 0;
    }
    return dt_fail(&channel->trouble, DT_ETIMEOUT, NULL, "the server has gone silent");
}

static int send_plain(void *context, const unsigned char *data, size_t size)
{
    struct channel *channel = context;
    ssize_t sent;
    while ((sent = write(channel->fd, data, MIN(size, MIB))) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return dt_fail(&channel->trouble, DT_EUNAVAILABLE, NULL, "%s", strerror(errno));
        if (await(channel, POLLOUT) < 0)
            return -1;
    }
    return (int)sent;
}

static int receive_plain(void *context, unsigned char *data, size_t size)
{
    struct channel *channel = context;
    ssize_t got;
    while ((got = read(channel->fd, data, MIN(size, MIB))) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return dt_fail(&channel->trouble, DT_EUNAVAILABLE, NULL, "%s", strerror(errno));
        if (await(channel, POLLIN) < 0)
            return -1;
    }
    return (int)got;
}

static int explain(struct channel *channel, int code, struct dt_err *err)
{
    *err = channel->trouble;
    if (code != MBEDTLS_ERR_X509_CERT_VERIFY_FAILED)
        return err->code ? -1
                         : dt_fail(err, DT_EUNAVAILABLE, NULL, "the connection broke (TLS %#x)",
                                   (unsigned)-code);
    char why[300];
    mbedtls_x509_crt_verify_info(why, sizeof why, "", mbedtls_ssl_get_verify_result(&channel->tls));
    return dt_fail(err, DT_EDENIED, "SSL_CERT_FILE, for a private authority",
                   "its certificate is refused: %.*s", (int)strcspn(why, "\n"), why);
}

int channel_write(struct channel *channel, const void *data, size_t size, struct dt_err *err)
{
    for (size_t done = 0; done < size;) {
        const unsigned char *rest = (const unsigned char *)data + done;
        int sent = channel->is_secure ? mbedtls_ssl_write(&channel->tls, rest, size - done)
                                      : send_plain(channel, rest, size - done);
        if (sent < 0)
            return explain(channel, sent, err);
        done += (size_t)sent;
    }
    return 0;
}

ssize_t channel_read(struct channel *channel, void *data, size_t size, struct dt_err *err)
{
    int got = channel->is_secure ? mbedtls_ssl_read(&channel->tls, data, size)
                                 : receive_plain(channel, data, size);
    if (channel->is_secure && got == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY)
        return 0;
    return got < 0 || (got == 0 && channel->is_secure) ? explain(channel, got, err) : got;
}

bool channel_has_input(const struct channel *channel)
{
    return poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 0) != 0;
}

static const char *find_proxy(struct pool *pool, const char *host)
{
    const char *exempt = env_own("no_proxy") ? env_own("no_proxy") : env_own("NO_PROXY");
    char *rest = pool_string(pool, exempt ? exempt : "");
    for (char *name; (name = text_split(&rest, ','));) {
        name = text_trim(name);
        if (text_equal(name, "*") || text_equal(name + (*name == '.'), host) ||
            (*name && text_ends_with(host, pool_printf(pool, ".%s", name + (*name == '.')))))
            return NULL;
    }
    const char *proxy = env_own("https_proxy") ? env_own("https_proxy") : env_own("HTTPS_PROXY");
    return proxy && !strstr(proxy, "://") ? pool_printf(pool, "http://%s", proxy) : proxy;
}

/* Reads a byte at a time, since all that follows the proxy's reply belongs to TLS. */
static int ask_for_tunnel(struct channel *channel, const struct url *proxy, const struct url *url,
                          struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf text = {0};
    const char *place =
        url->port == 443 ? pool_printf(&pool, "%s:443", url->authority) : url->authority;
    buf_printf(&text, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", place, place);
    if (proxy->login)
        buf_printf(&text, "Proxy-Authorization: Basic %s\r\n",
                   text_base64(&pool, proxy->login, strlen(proxy->login)));
    buf_add_text(&text, "\r\n");
    if (channel_write(channel, text.data, text.len, err) < 0)
        return -1;
    for (text.len = 0; text.len < PROXY_REPLY_LIMIT &&
                       !text_ends_with(buf_text(&text), "\r\n\r\n") &&
                       channel_read(channel, buf_reserve(&text, 1), 1, err) == 1;)
        text.len++;
    const char *reply = buf_text(&text);
    if (text_after(reply + strcspn(reply, " "), " 200"))
        return 0;
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "it said '%.*s'", (int)MIN(strcspn(reply, "\r"), 80),
                   reply);
}

static int connect_to(struct channel *channel, const struct url *url, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *address = url->is_secure ? find_proxy(&pool, url->host) : NULL;
    int64_t deadline = clock_after(MIN(channel->patience_ms, CONNECT_MS));
    struct url proxy;
    if (!address)
        return channel->fd = net_dial(url->host, url->port, deadline, err);
    if (url_parse(&pool, address, &proxy, err) < 0 ||
        (channel->fd = net_dial(proxy.host, proxy.port, deadline, err)) < 0 ||
        ask_for_tunnel(channel, &proxy, url, err) < 0)
        return dt_wrap(err, "https_proxy");
    return 0;
}

static int secure(struct channel *channel, const char *host, struct dt_err *err)
{
    const mbedtls_ssl_config *config = trust_config(err);
    if (!config)
        return -1;
    channel->is_secure = true;
    int code = mbedtls_ssl_setup(&channel->tls, config);
    code = code ? code : mbedtls_ssl_set_hostname(&channel->tls, host);
    mbedtls_ssl_set_bio(&channel->tls, channel, send_plain, receive_plain, NULL);
    code = code ? code : mbedtls_ssl_handshake(&channel->tls);
    return code ? explain(channel, code, err) : 0;
}

struct channel *channel_open(const struct url *url, int64_t patience_ms,
                             struct cancellation cancellation, struct dt_err *err)
{
    struct channel *channel = xcalloc(1, sizeof *channel);
    *channel = (struct channel){.fd = -1, .patience_ms = patience_ms, .cancellation = cancellation};
    mbedtls_ssl_init(&channel->tls);
    if (connect_to(channel, url, err) < 0 ||
        (url->is_secure && secure(channel, url->host, err) < 0))
        channel_close(&channel);
    return channel;
}

void channel_close(struct channel **channel)
{
    if (!*channel)
        return;
    mbedtls_ssl_free(&(*channel)->tls);
    io_close(&(*channel)->fd);
    free(*channel);
    *channel = NULL;
}
