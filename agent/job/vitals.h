/* How a job is getting on. All of it is under the job's lock. */
#pragma once

#include "agent/vitals/figures.h"
#include "agent/vitals/signs.h"
#include "lib/job/history.h"

struct vitals {
    /* From this node's lowest rank that prints any. */
    struct figure_reader reader;
    size_t speaker; /* a local rank, or SIZE_MAX */
    struct pace pace;
    int64_t budget_until;
    size_t budget; /* of bytes to look at until then */
    double gpu_load;

    /* From the lead, or on the lead from its lowest member that has any. */
    struct pool heard_pool;
    Dt__Progress *heard;
    size_t heard_from;

    struct standing *standings; /* on the lead, by position */
    struct history history;
    struct alarm bad_loss;
    int64_t committed_at;
};

struct job;

/* vitals.c. The first two are called without the lock. */
void job_open_vitals(struct job *job);
void job_free_vitals(struct job *job);
void job_begin_vitals(struct job *job); /* of an attempt */
void job_read_figures(struct job *job, size_t local_rank, const char *text, size_t size);
/* NULL where there is none. */
Dt__Progress *job_own_progress(const struct job *job, struct pool *pool);
Dt__Progress *job_progress(const struct job *job, struct pool *pool);
/* From another node. `progress` may be NULL. */
void job_hear_progress(struct job *job, size_t position, const Dt__Progress *progress);
void job_add_sample(struct job *job);
void job_save_history(struct job *job);

/* alerts.c. A thread, which also takes the samples. */
void job_watch_vitals(struct job *job);

/* notify.c. Does nothing without --notify. */
void job_notify(struct job *job, const char *event, const char *text);
