/* The lead's decisions about checkpoints: what becomes a version, who copies it, and which one an
 * attempt starts from. No sockets, clock, files or threads. */
#pragma once

#include "proto/manifest.h"

struct registrar;

struct registrar *registrar_new(size_t members, uint64_t epoch,
                                const Dt__CheckpointSettings *settings);
void registrar_free(struct registrar *registrar);

/* An attempt has begun from `base`, which may be NULL. */
void registrar_begin(struct registrar *registrar, uint32_t attempt, const Dt__Manifest *base,
                     int64_t now);

struct registrar_news {
    const Dt__Manifest *committed; /* valid until the next call */
    bool is_progress;              /* more than settings have changed in it */
    const char *problem;           /* why a save could not become a version */
    uint32_t restored_for;         /* every member is now ready for this attempt */
};

/* The report's position must be a member's. */
struct registrar_news registrar_hear(struct registrar *registrar,
                                     const Dt__CheckpointReport *report, int64_t now);
Dt__CheckpointOrder *registrar_order(const struct registrar *registrar, size_t position,
                                     struct pool *pool, int64_t now);

/* No member has workers, and all that could be committed has been. */
bool registrar_is_at_rest(const struct registrar *registrar);
/* It had other members, and hears none of them any more. */
bool registrar_is_deserted(const struct registrar *registrar, int64_t now);
bool registrar_awaits_version(const struct registrar *registrar);

/* With a bucket, nothing is committed or restored until it has been told the newest version there,
 * which may be NULL. */
void registrar_hear_bucket(struct registrar *registrar, const Dt__Version *newest);
bool registrar_knows_bucket(const struct registrar *registrar);
bool registrar_lacks_buckets(const struct registrar *registrar); /* and an attempt waits for it */
bool registrar_has_version(const struct registrar *registrar);
/* No attempt is to start before the bucket has its version. */
void registrar_put_bucket_first(struct registrar *registrar);
