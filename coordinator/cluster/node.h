/* A machine's agent, as the coordinator sees it. One thread at a time may use a node. */
#pragma once

#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/connection.h"

struct node {
    struct machine machine;
    struct provider *provider; /* its cluster's, or NULL if it was not listed by one */
    enum effort effort;
    int64_t patience_ms; /* for getting connected, and for a quick call */
    bool hurried;        /* make one try only */

    struct pool pool;
    Dt__StoredRoute *route; /* NULL until the agent is known */
    struct connection connection;

    Dt__NodeStatus *status;   /* from the last node_survey(), or NULL if that failed */
    const Dt__Ledger *ledger; /* from nodes_read_ledgers() */
    bool failed;              /* in the last nodes_each() */
    struct dt_err err;
};

void node_init(struct node *node, const struct machine *machine);
void node_free(struct node *node);
/* The agent's permanent id, or "" if it has never been reached. */
const char *node_id(const struct node *node);
size_t node_ssh_route(const struct node *node);
/* After a call: whether the agent is another build than those that we carry. */
bool node_is_outdated(const struct node *node);

/* Goes through SSH even if the cached route works. */
int node_enrol(struct node *node, struct dt_err *err);
/* The open link, made if need be: by the cached route, or else by enrolling again. */
struct link *node_link(struct node *node, struct dt_err *err);
/* After node_link(): a new link to the nng port, for the caller to free. NULL if only a tunnel or
 * the stream port reaches the agent. */
struct link *node_dial_nng(struct node *node);
void node_disconnect(struct node *node);
void node_forget_route(const struct machine *machine);

/* Runs `work`, and again on a new connection if the old one breaks. It must be safe to repeat. */
int node_try(struct node *node,
             int (*work)(struct node *, struct link *, void *context, struct dt_err *),
             void *context, struct dt_err *err);
/* A unary call by way of node_try(). The reply lives as long as the node. */
void *node_call(struct node *node, const char *method, const void *request, int64_t timeout_ms,
                struct dt_err *err);
int node_survey(struct node *node, bool hardware, struct dt_err *err);
/* Refuses one that is absent or absurd. */
int node_check_status(const Dt__NodeStatus *status, struct dt_err *err);
