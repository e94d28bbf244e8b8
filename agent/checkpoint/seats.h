/* The registrar's state, shared by commit.c and registrar.c. */
#pragma once

#include "agent/checkpoint/registrar.h"

struct vault_seat {
    struct pool report_pool, changes_pool;
    Dt__CheckpointReport *report; /* NULL until it is heard */
    int64_t heard_at;
    uint32_t proposed, judged; /* snapshots: in the version being put together, and in the last */
    Dt__Changes *changes;      /* of the proposed one */
    uint32_t wishes, wishes_proposed, wishes_met;
};

struct registrar {
    uint64_t epoch;
    const Dt__CheckpointSettings *settings;
    struct vault_seat *seats;
    size_t count;

    uint32_t attempt, sequence, request, request_proposed, request_judged;
    int64_t began_at, committed_at;
    struct pool base_pool, newest_pool;
    Dt__Manifest *base, *newest;

    bool numbers_itself; /* no coordinator gives it an epoch */
    bool knows_bucket, bucket_goes_first;
    Dt__Version in_bucket;

    bool is_proposing;
    int64_t proposed_time; /* at which the folders were in those states */
    uint32_t announced;
    struct dt_err problem;
};

/* commit.c */
void commit_step(struct registrar *registrar, struct registrar_news *news, int64_t now);
bool commit_is_hungry(const struct registrar *registrar, int64_t now);
