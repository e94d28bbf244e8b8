/* Shared by the files of this folder. Nothing waits for a trial's job while it holds the lock. */
#pragma once

#include "agent/sweep/sweep.h"
#include "common/clock.h"
#include "lib/job/job_state.h"
#include "lib/job/trial.h"

/* In a trial's folder. */
#define TRIAL_WORKSPACE "workspace"
#define TRIAL_STATE "state"
#define TRIAL_REPORT "report" /* written when it has begun, and again when it has ended */
#define TRIAL_RESULTS "results"
#define TRIAL_CACHE TRIAL_STATE "/checkpoints"

enum trial_stage {
    TRIAL_ABSENT,
    TRIAL_WAITING,
    TRIAL_INTERRUPTED, /* an earlier agent has begun it */
    TRIAL_LIVE,
    TRIAL_ENDED
};

/* A trial that has a job. */
struct trial {
    struct sweep *sweep;
    struct trial *next;
    struct pool pool;
    const char *folder;
    struct local_node node;
    struct job *job; /* NULL until it has started */
    Dt__TrialReport report;
    int64_t began_at, earlier_ms; /* the first is 0 once its workers have gone */
    int64_t began_wall_ms;
    int users;
    bool is_unwanted, has_own_save;
};

/* A path among the arguments that a trial has written to, and how far that one trained. */
struct shared_output {
    const char *path;
    double last_step;
};

struct sweep {
    struct local_node *node;
    struct job *job;
    const Dt__JobSpec *spec;
    struct pool pool;
    const char *folder;

    struct monitor lock;
    int references;
    uint8_t *stages; /* by a trial's place in the sweep */
    struct pool deal_pool;
    Dt__Deal *deal; /* NULL until there has been one */
    struct trial *live;
    struct strings shared_and_written; /* paths that have been told of */
    struct shared_output shared_output;
    uint32_t lanes;
    size_t threads;
    int64_t grace_ms;
    bool closed, is_stopping, is_leaving;
};

/* sweep.c */
char *sweep_folder(struct pool *pool, const struct workspace *workspace, const char *job_id);
char *sweep_trial_folder(const struct sweep *sweep, struct pool *pool, uint32_t number);
uint8_t *sweep_stage(const struct sweep *sweep, uint32_t number); /* NULL if it has no such trial */
/* With the lock held. `work` runs on a thread that holds a reference. */
void sweep_spawn(struct sweep *sweep, void (*work)(struct sweep *, void *), void *argument);
void sweep_discard(struct sweep *sweep, uint32_t number); /* with the lock held */
bool numbers_contain(const uint32_t *numbers, size_t count, uint32_t number);

/* lanes.c. A thread, which starts the lanes once the job is prepared and passes on its end. */
void lanes_oversee(struct sweep *sweep, void *unused);

/* trial.c. The first four are for the lane's thread. */
struct trial_place {
    struct strings env;   /* that says which GPUs it has */
    const char *prepared; /* a workspace that has been made for it */
};

struct trial *trial_new(struct sweep *sweep, uint32_t number); /* with the lock held */
int trial_start(struct trial *trial, struct trial_place place, struct dt_err *err);
/* Returns when its workers have gone for good, or the sweep is closed. */
void trial_see_through(struct trial *trial);
void trial_fail(struct trial *trial, const struct dt_err *why); /* if it could not start */
/* Stores how it ended and frees it. For sweep_spawn(). */
void trial_finish(struct sweep *sweep, void *trial);
Dt__TrialReport *trial_report(struct trial *trial, struct pool *pool); /* with the lock held */

/* ended.c */
int trial_store_results(struct trial *trial, bool has_succeeded, struct dt_err *err);
Dt__TrialReport *trial_load_report(struct pool *pool, const char *folder, struct dt_err *err);
int trial_save_report(const char *folder, Dt__TrialReport *report, struct dt_err *err);

/* sharing.c. At its end. Returns why its result is not its own, or NULL. */
const char *trial_check_sharing(struct trial *trial, const Dt__TrialReport *report,
                                struct pool *pool);
