/* The lead's decisions about checkpoints: what becomes a version, who copies it, and which one an
 * attempt starts from. No sockets, clock, files or threads. */
#pragma once

#include "agent/checkpoint/steps.h"
#include "proto/manifest.h"

struct registrar;

/* The job, the settings and what the layout points to, must outlive it. */
struct registrar *registrar_new(size_t members, const Dt__JobSpec *spec,
                                const Dt__CheckpointSettings *settings, struct file_layout layout);
void registrar_free(struct registrar *registrar);

/* An attempt has begun from `base`, which may be NULL. */
void registrar_begin(struct registrar *registrar, uint32_t attempt, const Dt__Manifest *base,
                     int64_t now);

/* All is valid until the next call. */
struct registrar_news {
    const Dt__Manifest *committed;
    bool is_worth_telling; /* more than logs have changed in it */
    bool has_saved;        /* it has a new save */
    bool is_progress;      /* which has got further than any before */
    const char *problem;   /* why a save could not become a version */
    const char *doubt;     /* why a state was refused */
    const char *note;      /* that the next attempt goes back */
    const char *impasse;   /* why there can be no next attempt */
    uint32_t restored_for; /* every member is now ready for this attempt */
};

/* The report's position must be a member's. */
struct registrar_news registrar_hear(struct registrar *registrar,
                                     const Dt__CheckpointReport *report, int64_t now);
Dt__CheckpointOrder *registrar_order(const struct registrar *registrar, size_t position,
                                     struct pool *pool, int64_t now);
/* True once, if they show that the script has not resumed from what was restored. */
bool registrar_hear_steps(struct registrar *registrar, struct steps steps);
/* The newest version that would outlast any one machine, or NULL; and the training since. */
const Dt__Version *registrar_safe_version(const struct registrar *registrar);
int64_t registrar_unsafe_ms(const struct registrar *registrar, int64_t now);

/* No member has workers, and all that could be committed has been. */
bool registrar_is_at_rest(const struct registrar *registrar);
/* It had other members, and hears none of them any more. */
bool registrar_is_deserted(const struct registrar *registrar, int64_t now);
const Dt__Version *registrar_awaited_version(const struct registrar *registrar); /* the owner's */

/* With a bucket, nothing is committed or restored until it has been told the newest version there,
 * and the one before. Either may be NULL. */
void registrar_hear_bucket(struct registrar *registrar, const Dt__Version *newest,
                           const Dt__Version *earlier);
bool registrar_knows_bucket(const struct registrar *registrar);
/* The bucket's version that an attempt waits for, or NULL. */
const Dt__Version *registrar_lacks_buckets(const struct registrar *registrar);
bool registrar_has_version(const struct registrar *registrar);
/* No attempt is to start before the bucket has its version. */
void registrar_put_bucket_first(struct registrar *registrar);
