/* Shared by the files of this folder.
 *
 * One lock guards the job. Whichever thread has an event takes it and calls job_advance(),
 * which steps the member and the lead and carries out what they decide. Nothing under the lock
 * waits for the network or for a process. */
#pragma once

#include "agent/group/lead.h"
#include "agent/group/member.h"
#include "agent/job/job.h"
#include "agent/job/vitals.h"
#include "agent/logs/log_file.h"
#include "agent/logs/spool.h"
#include "agent/worker/process.h"
#include "common/net.h"

enum task {
    TASK_NONE,
    TASK_PREPARE,
    TASK_ATTEMPT
};

struct worker_state {
    uint32_t rank, attempt;
    int pid, exit_code; /* -1 while it runs */
    bool was_stopped;
    int64_t output_at; /* 0 before any */
    char last_line[200];
};

struct whereabouts {
    struct address address;
    uint32_t free_port;
};

enum {
    NEWS_LIMIT = 8
};

struct news {
    const char *event;
    char text[512];
};

struct job {
    /* Fixed once the job has started. */
    struct local_node *node;
    struct pool pool;
    Dt__JobSpec *spec;
    const char *folder;
    struct log_place log_place; /* its `stem` is NULL with no coordinator */
    size_t position;            /* among the members; 0 leads */
    struct spool *spool;
    struct mesh *mesh;
    /* NULL if it keeps none, or none until a supervisor says so. */
    struct checkpoints *_Atomic checkpoints;
    int64_t began_at;
    uint64_t life;
    struct wakeup task_wakeup, closed_wakeup;

    struct monitor lock;
    int references;
    bool closed, has_heard_lead, has_turned_one_away, awaits_successor, is_leaving;
    char own_fault[300]; /* for which it has asked to be replaced */
    struct member member;
    struct address master_address;
    uint32_t master_port, free_port;
    struct pool colleagues_pool;
    Dt__Colleague **colleagues; /* of the latest attempt, if the framework needs them */
    size_t colleague_count;
    struct rpc_call *lead_call; /* while this member is connected */

    struct lead lead;
    struct rpc_call **member_calls;  /* by position, for those that are connected */
    int64_t *reserved_until;         /* by position, for those that have been given one */
    struct whereabouts *whereabouts; /* by position */
    bool announced_run;
    int64_t remind_at; /* when to say again who the barrier waits for */

    enum task task;     /* wanted or under way */
    int64_t task_grace; /* KEEP_GOING until it is to be stopped */
    int64_t grace_ms;
    int64_t signalled_until; /* the workers have had another signal than TERM, and have so long */
    struct order run_order;  /* that the workers were started under */
    struct worker_state *workers;
    size_t worker_count;
    pid_t then_pid;    /* while --then runs */
    int64_t worked_at; /* by other signs than the workers' output */
    int64_t checkpoint_news_at;
    uint32_t told_of_attempt;
    bool has_told_of_save, has_stepped, has_released_files;
    bool was_cut_off; /* the agent before this one ended while its workers ran */
    int64_t workers_began_ns, first_step_ns; /* as files' times are */
    struct vitals vitals;
    struct news news[NEWS_LIMIT]; /* a ring */
    size_t news_count, news_sent;
};

/* With the lock held. */
void job_advance(struct job *job, struct member_event event);
void job_ask_to_be_replaced(struct job *job, const char *fault);
void job_send_report(struct job *job);                 /* attend.c */
void job_send_order(struct job *job, size_t position); /* attend.c */
void job_list_colleagues(struct job *job);             /* colleagues.c, as the next */
int job_learn_colleagues(struct job *job, const Dt__Order *order, struct dt_err *err);
/* checkpoint_hooks.c */
bool job_keeps_after_lead(const struct job *job);
void job_keep_checkpoints(struct job *job, const Dt__CheckpointSettings *settings);
void job_note_figures(struct job *job, double step, double loss, bool is_own);
void job_tell_checkpoints(struct job *job);
int64_t job_worked_at(const struct job *job); /* hang.c, as the next two */
size_t job_list_running_workers(const struct job *job, pid_t pids[JOB_WORKER_LIMIT]);
void job_examine_hung_workers(struct job *job);
/* Puts a line in the log and in the timeline. `details` is as for spend_limit_note(). */
void job_record(struct job *job, Dt__EventKind kind, const Dt__Event *details, const char *format,
                ...) PRINTF_LIKE(4, 5);
void job_announce_network(struct job *job); /* network.c, as the next */
const char *job_network_name(const struct job *job);
void job_save_progress(struct job *job); /* store.c */
void job_describe_workers(const struct job *job, struct pool *pool, Dt__Worker ***workers,
                          size_t *count); /* status.c */

/* Without the lock. */
void job_attend_lead(struct job *job);    /* attend.c; returns when the lead is no longer needed */
void job_watch_for_work(struct job *job); /* hang.c */
void job_probe(struct job *job);          /* network.c */
/* Returns a descriptor that holds the turn, or -1 if none is needed or the job is stopped. */
int job_await_setup_turn(struct job *job);
void job_prepare(struct job *job);     /* prepare.c */
void job_run_attempt(struct job *job); /* attempt.c */
/* then.c. Does nothing unless this node leads, and its workers have succeeded. `file` may be NULL.
 */
void job_run_then(struct job *job, const struct process_spec *shared, struct log_file *file);
/* files.c */
int job_protect_earlier_files(struct job *job, struct dt_err *err);
void job_release_earlier_files(struct job *job);
void job_look_for_bulk(struct job *job);
/* store.c */
int job_save_spec(const struct job *job, struct dt_err *err);
int job_store_spec(const struct job *job, const Dt__JobSpec *spec, struct dt_err *err);
void job_load_progress(struct job *job, bool has_new_members);
const char *job_folder(struct pool *pool, const char *state_folder, const char *job_id);

/* Runs `work` on a thread that holds a reference. With the lock held. */
void job_spawn(struct job *job, void (*work)(struct job *));

/* For the tasks: whether to stop their processes, in the terms of process_set_hooks.tick. */
int64_t job_task_grace(struct job *job);
/* For the tasks: takes the lock and advances. */
void job_post(struct job *job, struct member_event event);

/* standalone.c. With the lock held. Fails if the caller runs another command than this lead. */
int job_check_command(struct job *job, const Dt__CommandPrint *theirs, struct dt_err *err);
