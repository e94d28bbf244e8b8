/* The call port: mutual TLS over an nng stream. Each side trusts exactly one certificate. */
#pragma once

#include "proto/link.h"

/* The name in every agent's certificate. Nodes are told apart by the certificate itself. */
#define TLS_SERVER_NAME "dtrain-agent"

struct tls_identity {
    const char *certificate, *private_key, *peer_certificate; /* PEM */
};

/* The handshake itself happens in the first send. */
struct link *tls_link_dial(const char *host, int port, const struct tls_identity *identity,
                           int64_t deadline, struct dt_err *err);

struct tls_listener;

/* `host` NULL means every address, and port 0 a free port. Lasts as long as the process. */
struct tls_listener *tls_listen(const char *host, int port, const struct tls_identity *identity,
                                struct dt_err *err);
int tls_listener_port(const struct tls_listener *listener);
struct link *tls_accept(struct tls_listener *listener, struct dt_err *err);
