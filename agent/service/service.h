/* The calls of dtrain.proto, and who may make each. */
#pragma once

#include "agent/host/usage.h"
#include "agent/roster/roster.h"
#include "agent/sweep/sweep.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"

enum {
    REMEMBERED_RUNS = 64
};

struct service {
    struct local_node node;
    struct usage usage;
    const Dt__Enrolment *enrolment; /* NULL if the node has no owner */
    const uint8_t *enrolling_key;   /* or NULL */
    bool barrier_only;              /* the job's key is no secret */
    struct stream_keys keys;
    struct rpc_server *server;
    struct roster *roster;

    struct monitor starting; /* held while a job is started or given new members */
    struct monitor lock;
    struct job *job;     /* the latest, or NULL */
    struct sweep *sweep; /* of that job, or NULL */
    struct mesh *check;  /* of the check under way, or NULL */
    char run_ids[REMEMBERED_RUNS][40];
    size_t run_count;
};

/* Call once the node is open. The service lasts as long as the process. */
void service_open(struct service *service, const char *build);
/* For a job whose members often call with the key of an earlier lineup. */
void service_hush_refusals(void);
/* Serves the stream protocol on a listening socket, from a thread of its own. */
void service_listen(struct service *service, int listener);

/* A reference to the latest job, or NULL. */
struct job *service_job(struct service *service);

struct sweep *service_sweep(struct service *service); /* likewise */

Dt__NodeStatus *service_describe_node(struct service *service, struct pool *pool, bool hardware);

/* For listen.c. The context of each is a struct service. */
int service_reform(void *context, const Dt__JobSpec *spec, struct dt_err *err);
extern const struct rpc_method service_methods[];
bool service_find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES]);
