/* The calls of dtrain.proto, and who may make each. */
#pragma once

#include "agent/host/usage.h"
#include "agent/job/job.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"

enum {
    REMEMBERED_RUNS = 64
};

struct service {
    struct site site;
    struct usage usage;
    const Dt__Enrolment *enrolment;

    struct monitor lock;
    struct job *job; /* the latest, or NULL */
    char run_ids[REMEMBERED_RUNS][40];
    size_t run_count;
};

/* For rpc_service and stream_keys; the context of both is a struct service. */
extern const struct rpc_method service_methods[];
bool service_find_key(void *context, enum role role, uint8_t key[STREAM_KEY_BYTES]);

/* A reference to the latest job, or NULL. */
struct job *service_job(struct service *service);
