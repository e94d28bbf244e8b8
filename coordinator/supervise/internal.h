/* Shared by the files that carry out the supervisor's plans.
 *
 * The main thread plans, and talks to the provider. Each machine has a thread that steers it and
 * one that takes its log, and an action has one of its own. One lock guards all, and none waits for
 * the network while it holds it. A thread may be stuck on a dead machine when the job ends, so none
 * is joined and nothing that they use is freed. */
#pragma once

#include "common/clock.h"
#include "common/thread.h"
#include "coordinator/data/stager.h"
#include "coordinator/logs/printer.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/supervise/plan.h"
#include "coordinator/supervise/supervisor.h"
#include "coordinator/sweep/dealer.h"
#include "lib/checkpoint/cache.h"
#include "lib/job/history.h"
#include "proto/stream_link.h"

/* What the laptop lacks of a trial that a machine had when it was given up. */
struct stake {
    const struct card *card;
    int64_t trained_ms; /* NEVER for all of it */
};

struct node_session {
    struct supervisor *supervisor;
    struct node_facts facts;
    const char *id;
    struct pool pool;
    struct machine machine;
    bool is_gone;
    bool is_reissued; /* its id now names the machine that was rented in its place */

    struct pool status_pool;
    Dt__NodeStatus *status; /* the latest, or NULL */
    Dt__StoredRoute *route;
    size_t events_sent, events_known, renewals_sent, renewals_sending;
    bool can_release, refuses_key, needs_key, was_authorized, has_warned, has_proved_itself;
    bool is_logging, has_whole_log, is_planned, is_priced, has_action_under_way, was_parked;
    bool is_on_roster;
    uint64_t roster_stamp; /* of the one that it has */
    bool has_untold_loss, has_outlived_mark, is_known_warm;
    bool is_left_behind; /* with its zone, through no fault of its own */
    enum action last_action;
    int64_t remind_at;
    struct dt_err trouble; /* of the last call that failed */
    struct silence silence;
    int action_failures;
    int64_t action_at; /* no sooner */
    char unfit[400];
    enum blame blame; /* for that */

    /* In a sweep. */
    struct hand hand;
    struct stake *stakes;
    size_t stake_count;
    bool has_courier, is_given_up;
    bool has_new_shared_files; /* it may have, as a trial has ended since they were fetched */
};

/* A machine that was rented and is not listed, at a provider that can be asked about it. */
struct stray {
    struct machine machine; /* its id, index and terms */
    int64_t asked_at;
    bool is_given_up;
};

/* An offer of which a machine has ended as it started. */
struct failed_start {
    const char *offer;
    int64_t shunned_until; /* 0 if it has never been shunned */
};

struct supervisor {
    struct supervision task;
    struct pool pool;
    uint64_t id;
    bool bills; /* at any of its providers */

    struct monitor lock;
    uint64_t news, directives; /* counters: for the main thread, and from it */
    bool closing;
    size_t threads;
    struct node_session **sessions; /* in the order of world.nodes */
    struct world world;
    struct plan plan;
    struct ledger ledger;
    struct history curves;
    struct trials *trials; /* NULL unless it is a sweep */
    size_t session_room;

    Dt__StoredData *data;
    struct stager *stager;
    struct pool access_pool;
    Dt__StoreAccess *access; /* to the bucket, as last renewed */
    size_t renewals;

    struct monitor printing;
    struct printer *printer;

    struct pool members_pool;
    Dt__Epoch *epoch;
    struct strings members;    /* their machines */
    const Dt__JobSpec *formed; /* as this supervisor last gave it out, or NULL */
    uint32_t attempt, restarts, forgiven;
    uint64_t highest_counter;

    struct pool roster_pool;
    Dt__Roster *roster;     /* NULL while the members are changing */
    Dt__Epoch roster_epoch; /* that the key was made for */
    uint8_t roster_key[STREAM_KEY_BYTES];

    int signal;            /* the last that the user sent */
    const char *fatal;     /* why the job cannot go on */
    int64_t waiting_since; /* for the lease */
    bool has_successor, is_displaced, is_pushing, is_forming, is_finishing, has_deferred,
        wants_listing;
    bool has_outage, has_listed_all; /* of its providers; the main thread's alone */
    Dt__Version to_push;
    int64_t formed_at, successor_by;
    struct supervisor *earlier;
    int setbacks;   /* new machines in a row that were of no use */
    int own_faults; /* those of them that the job itself is to blame for */
    size_t breakdowns;
    int64_t broke_down_at; /* in trained time */
    struct stray *strays;  /* these and the failed starts are the main thread's alone */
    size_t stray_count;
    struct failed_start *failed_starts;
    size_t failed_start_count;
    struct strings closed_regions;
    const char *no_route; /* for which the last of them was closed, or NULL */
    int64_t billed_at, set_ahead_ms;
};

/* session.c. All but the last two need the lock. */
struct node_session *session_new(struct supervisor *supervisor, const struct machine *machine);
void session_update(struct node_session *session, const struct machine *machine);
void session_set_unfit(struct node_session *session, enum blame blame, const char *why);
bool session_is_being_taken_back(const struct node_session *session);
Dt__EventKind session_kind_of_loss(const struct node_session *session, bool is_preempted);
const Dt__JobStatus *
session_job(const struct node_session *session);                /* if it is ours, or else NULL */
bool session_keeps_nothing(const struct node_session *session); /* its job was deployed without */
void supervisor_spawn(struct supervisor *supervisor, void (*work)(void *), void *argument);
void supervisor_wake(struct supervisor *supervisor);
/* Puts it in the timeline, and tells the user. */
Dt__Event *supervisor_tell(struct supervisor *supervisor, Dt__EventKind kind, const char *format,
                           ...) PRINTF_LIKE(3, 4);
/* A node of the caller's own, to be freed. */
void session_open(struct node_session *session, struct node *node);
/* False once the session is no longer needed. */
bool session_pause(struct node_session *session, int64_t pause_ms);

/* facts.c, with the lock. Turns what the nodes have said into the planner's terms. */
void facts_gather(struct supervisor *supervisor);
/* Whether `deploy --replace` has put that job, which may be NULL, in the place of ours. */
bool supervisor_is_outdone_by(const struct supervisor *supervisor, const Dt__JobStatus *job);
void facts_set_members(struct supervisor *supervisor, const Dt__Epoch *epoch,
                       struct strings machines);
Dt__BudgetShare budget_share_for(const struct machine *machine, const struct node_facts *node);

/* roster.c, with the lock. */
void roster_draw_up(struct supervisor *supervisor); /* after the facts are gathered */
/* What the node is to be told, or NULL if it is up to date. */
Dt__Roster *roster_news_for(const struct node_session *session, struct pool *pool);

void steer_session(void *session);       /* steer.c */
void collect_log(void *session);         /* steer.c */
void copy_checkpoints(void *supervisor); /* copier.c */
void renew_access(void *supervisor);     /* access.c */
void push_checkpoint(void *session);     /* copier.c */
void supervisor_note_copies(struct supervisor *supervisor,
                            struct whole_saves saves); /* copier.c, with the lock */

/* history.c. The first two need the lock, and the others are called without it. */
void supervisor_note_progress(struct supervisor *supervisor);
void supervisor_save_progress(struct supervisor *supervisor);
void supervisor_take_leads_curves(struct supervisor *supervisor, struct node *lead);
/* For `resume`, once the job is over. `results` is the folder that has been fetched, or NULL. */
void supervisor_take_last_save(struct supervisor *supervisor, struct node *lead,
                               const char *results);

/* actions.c. Both need the lock, and return at once. */
void action_warm_up(struct node_session *session);
void action_form(struct supervisor *supervisor);

/* provider_calls.c. Without the lock. */
int supervisor_open_cluster(const struct supervisor *supervisor, struct cluster *cluster,
                            struct dt_err *err);
void provider_calls_carry_out(struct supervisor *supervisor);

/* listing.c */
int listing_refresh(struct supervisor *supervisor, struct dt_err *err); /* without the lock */
void listing_accrue_bills(struct supervisor *supervisor);               /* with it */

/* strays.c. Only the first needs the lock. */
void strays_add(struct supervisor *supervisor, const struct machine *machine);
void strays_trace(struct supervisor *supervisor, struct cluster *cluster); /* after a listing */
/* At the end of the job. Returns whether none can be billing. */
bool strays_destroy(struct supervisor *supervisor, struct cluster *cluster);

/* failed_starts.c. The first needs the lock. */
void failed_starts_add(struct supervisor *supervisor, const char *offer, bool is_sold_out,
                       const char *why);
struct strings failed_starts_shunned(const struct supervisor *supervisor, struct pool *pool);
/* When the cluster's zone has no more to give. A job that has yet to start, and cannot start there,
 * gives its machines back if another zone has offers. */
void failed_starts_leave_zone(struct supervisor *supervisor, struct cluster *cluster);

/* neighbours.c. With the lock, for a machine that has no route to another. Returns whether its
 * region is to blame. `why` may be NULL. */
bool neighbours_move_away(struct node_session *session, const char *why);
/* The same for a node that has just been lost, if it was lost for want of a route. */
void neighbours_note_loss(struct node_session *session);
void neighbours_add_taken_regions(struct supervisor *supervisor, struct pool *pool,
                                  struct strings *regions);
void neighbours_note_no_offer(struct supervisor *supervisor); /* without it */

/* setbacks.c, with the lock. For a machine that never ran the job, and for one that did. */
void supervisor_note_setback(struct supervisor *supervisor, const char *why);
void supervisor_note_own_fault(struct supervisor *supervisor, const char *why);
void supervisor_note_breakdown(struct supervisor *supervisor, const char *why);

/* supervisor.c. Without the lock. Ends the threads, and saves the ledger. */
void supervisor_close(struct supervisor *supervisor);

/* finish.c. Without the lock. Returns the exit code, or -1. Sets `*is_kept` if the machines stay.
 */
int supervisor_finish(struct supervisor *supervisor, const char *reason, bool *is_kept,
                      struct dt_err *err);

/* news.c. What the lead cannot tell the webhook itself. The first is called with the lock held. */
void supervisor_notify(struct supervisor *supervisor, const char *event, const char *text);
/* Waits for the lead, or tells it instead if the job never had one or has lost it. */
void supervisor_notify_of_end(struct supervisor *supervisor, struct nodes members,
                              const Dt__JobStatus *status);
