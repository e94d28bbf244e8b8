/* The lead's decisions about checkpoints: what becomes a version, who copies it, and which one an
 * attempt starts from. No sockets, clock, files or threads. */
#pragma once

#include "agent/checkpoint/steps.h"
#include "lib/checkpoint/manifest.h"

struct commit_planner;

/* The job, the settings and what the layout points to, must outlive it. */
struct commit_planner *planner_new(size_t members, const Dt__JobSpec *spec,
                                   const Dt__CheckpointSettings *settings,
                                   struct file_layout layout);
void planner_free(struct commit_planner *planner);

/* An attempt has begun from `base`, which may be NULL. */
void planner_begin(struct commit_planner *planner, uint32_t attempt, const Dt__Manifest *base,
                   int64_t now);

/* All is valid until the next call. */
struct planner_news {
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
struct planner_news planner_hear(struct commit_planner *planner, const Dt__CheckpointReport *report,
                                 int64_t now);
Dt__CheckpointOrder *planner_order(const struct commit_planner *planner, size_t position,
                                   struct pool *pool, int64_t now);
/* True once, if they show that the script has not resumed from what was restored. */
bool planner_hear_steps(struct commit_planner *planner, struct steps steps);
/* The newest version that would outlast any one machine, or NULL; and the training since. */
const Dt__Version *planner_safe_version(const struct commit_planner *planner);
int64_t planner_unsafe_ms(const struct commit_planner *planner, int64_t now);

/* No member has workers, and all that could be committed has been. */
bool planner_is_at_rest(const struct commit_planner *planner);
/* It had other members, and hears none of them any more. */
bool planner_is_deserted(const struct commit_planner *planner, int64_t now);
const Dt__Version *planner_awaited_version(const struct commit_planner *planner); /* the owner's */

/* With a bucket, nothing is committed or restored until it has been told the newest version there,
 * and the one before. Either may be NULL. */
void planner_hear_bucket(struct commit_planner *planner, const Dt__Version *newest,
                         const Dt__Version *earlier);
bool planner_knows_bucket(const struct commit_planner *planner);
/* The bucket's version that an attempt waits for, or NULL. */
const Dt__Version *planner_lacks_buckets(const struct commit_planner *planner);
bool planner_has_version(const struct commit_planner *planner);
/* No attempt is to start before the bucket has its version. */
void planner_put_bucket_first(struct commit_planner *planner);
