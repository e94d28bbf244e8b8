/* How a job is getting on. All of it is under the job's lock. */
#pragma once

#include "agent/host/usage.h"
#include "agent/vitals/figures.h"
#include "agent/vitals/signs.h"
#include "lib/job/history.h"

struct low_traffic {
    uint64_t choice; /* 0 without the flag, else one more than --sync-every */
    uint64_t highest_round;
    Dt__Rounds latest;

    /* Of this attempt. */
    uint64_t rounds_before;
    double sent_bytes, ddp_bytes;
    bool is_live, has_model, has_refused;
};

/* Of this attempt's exact DDP. */
struct step_timing {
    struct usage_counters first; /* when a step was first timed */
    double step_s, wait_s;
    bool is_measured;
};

struct network_cost {
    double step_s, wait_s, rent_price, traffic_price;
    uint32_t attempt;
};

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
    int64_t sample_at;
    struct alarm bad_loss;
    int64_t committed_at;
    int64_t saved_at;      /* or the attempt began */
    int64_t save_every_ms; /* 0 while it is unknown */

    struct low_traffic low_traffic;
    struct step_timing timing;
    struct network_cost *costs; /* by position; only the lead has the others' */
    bool has_judged_network;
};

struct job;

/* vitals.c. The first two are called without the lock. */
void job_open_vitals(struct job *job);
void job_free_vitals(struct job *job);
void job_begin_vitals(struct job *job); /* of an attempt */
void job_read_figures(struct job *job, size_t local_rank, const char *text, size_t size);
void job_read_results(struct job *job, const char *text, size_t size); /* of --then */
/* NULL where there is none. */
Dt__Progress *job_own_progress(const struct job *job, struct pool *pool);
Dt__Progress *job_progress(const struct job *job, struct pool *pool);
/* From another node. `progress` may be NULL. */
void job_hear_progress(struct job *job, size_t position, const Dt__Progress *progress);
void job_add_sample(struct job *job);
void job_save_history(struct job *job);

/* worker_news.c. Takes the lock. Returns whether the workers are being stopped. */
bool job_hear_worker(void *job, const struct buf *text);

/* low_traffic.c. The first four are called without the lock. */
void job_open_low_traffic(struct job *job, const Dt__Rounds *stored); /* may be NULL */
int job_begin_low_traffic(struct job *job, struct pool *pool, struct strings *env,
                          struct dt_err *err); /* for an attempt */
void job_check_hooks(struct job *job);
void job_end_low_traffic(struct job *job);
void job_check_hooks_were_live(struct job *job); /* when a worker has succeeded */
void job_refuse_low_traffic(struct job *job, const char *why);
void job_hear_rounds(struct job *job, Dt__Rounds told); /* from this attempt's workers */
void job_hear_low_traffic(struct job *job, uint32_t node, uint64_t choice, uint64_t round);
Dt__Rounds *job_rounds(const struct job *job, struct pool *pool); /* or NULL */

/* step_timing.c */
void job_hear_timing(struct job *job, double steps, double step_s, double wait_s);
void job_measure_traffic(struct job *job); /* every second or so, as is the next on the lead */
void job_judge_network(struct job *job);
Dt__NetworkCost *job_network_cost(const struct job *job, struct pool *pool); /* or NULL */
void job_hear_network_cost(struct job *job, size_t position, const Dt__NetworkCost *wire);

/* alerts.c. A thread, which also takes the samples. */
void job_watch_vitals(struct job *job);

/* notify.c. Does nothing without --notify. */
void job_notify(struct job *job, const char *event, const char *text);
