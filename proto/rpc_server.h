/* Serves calls, with one thread for each link. */
#pragma once

#include "proto/rpc.h"

struct rpc_request {
    struct rpc_call *call;
    void *context;
    struct pool *pool; /* lasts for this call */
    void *message;     /* NULL for methods that take a stream */
    const char *method;
};

/* From a handler that has put the connection to another use: nothing more is sent or read. */
#define RPC_TAKEN 1

struct rpc_method {
    const char *name; /* NULL ends the table */
    unsigned roles;
    bool takes_stream;
    /* Sends its replies with rpc_send(). Its result becomes the call's status. */
    int (*handle)(const struct rpc_request *request, struct dt_err *err);
};

struct rpc_service {
    const struct rpc_method *methods;
    void *context;
    const char *node_id, *build;
    void (*on_refusal)(const struct dt_err *why);
    void (*on_call)(const struct rpc_request *request, int change); /* 1, then -1; may be NULL */
};

struct rpc_server;

/* Lasts as long as the process. */
struct rpc_server *rpc_server_new(const struct rpc_service *service);
/* Makes room for so many more callers to be in their handshakes at once. */
void rpc_server_expect(struct rpc_server *server, size_t callers);
/* Takes a link that was just accepted, and returns at once. */
void rpc_server_take(struct rpc_server *server, struct link *link);
