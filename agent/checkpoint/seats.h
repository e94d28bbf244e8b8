/* The registrar's state, shared by its files: registrar.c says who holds what, commit.c when the
 * members' states make a version, version.c what is in it, and resume.c which one is resumed. */
#pragma once

#include "agent/checkpoint/judge.h"
#include "agent/checkpoint/registrar.h"
#include "agent/checkpoint/unite.h"

struct vault_seat {
    struct pool report_pool, changes_pool;
    Dt__CheckpointReport *report; /* NULL until it is heard */
    int64_t heard_at;
    uint32_t proposed, judged; /* snapshots: in the version being put together, and in the last */
    Dt__Changes *changes;      /* the latest that it has sent */
    int64_t changes_at;
    uint64_t writes_heard;
    uint32_t wishes, wishes_proposed, wishes_met;
};

enum proposal {
    NO_PROPOSAL,
    OF_THIS_ATTEMPT,
    OF_LEFTOVERS /* what members were left with by an attempt that this lead did not see end */
};

struct registrar {
    uint64_t epoch;
    const Dt__CheckpointSettings *settings;
    struct file_layout layout;
    struct vault_seat *seats;
    size_t count;

    uint32_t attempt, sequence, request, request_proposed, request_judged;
    int64_t now, began_at, committed_at; /* the first is that of the latest report */
    struct pool base_pool, newest_pool;
    Dt__Manifest *base, *newest;
    struct habits habits;
    int64_t saved_at; /* when the newest save was written, if in this attempt */
    struct steps steps;

    bool numbers_itself; /* no coordinator gives it an epoch */
    bool knows_bucket, bucket_goes_first, has_told_of_saves_elsewhere;
    Dt__Version in_bucket, earlier_in_bucket;

    enum proposal proposal;
    uint32_t leftovers_judged_for;
    int64_t proposed_time;      /* at which the folders were in those states */
    int64_t judge_again_at;     /* a state that was doubted; or 0 */
    Dt__Version leftovers_base; /* that they are laid over */
    size_t manifest_giver;
    uint32_t announced;
    char doubt[600], refusal[600], note[600], impasse[600];
    char doubted[FILE_PATH_LIMIT + 1];
    const char *job_id;

    /* resume.c */
    Dt__Version suspect;
    int64_t suspected_at;
    uint64_t first_step, highest_saved_step;
    uint32_t load_deaths;
    bool may_start_over, is_suspect_sure, has_judged_steps, has_started_over;
};

/* What the members' snapshots say between them. */
struct evidence {
    int64_t changed_at, seen_until, went_on_at; /* as in a `struct state` */
    uint32_t steps;
    bool is_asked, is_edited, has_finished, has_failed, has_crashed;
};

/* commit.c */
void commit_step(struct registrar *registrar, struct registrar_news *news);
bool commit_is_hungry(const struct registrar *registrar);
bool commit_is_done(const struct registrar *registrar); /* once all members are idle */
bool commit_wants_changes(const struct registrar *registrar, const struct vault_seat *seat);
bool commit_wants_manifest(const struct registrar *registrar, const struct vault_seat *seat);

/* version.c */
struct draft {
    struct presence present;
    const Dt__Manifest *before; /* or NULL */
    struct file_list files;
    uint64_t number;
    const Dt__Version *start;
    uint32_t made_in;
};

/* NULL, perhaps with a refusal, if it is worth no version. */
Dt__Manifest *version_make(struct registrar *registrar, const struct draft *draft,
                           const struct evidence *evidence, struct registrar_news *news,
                           struct pool *pool);

/* registrar.c */
const Dt__Holding *seat_holding(const struct vault_seat *seat, const Dt__Version *version);
/* The newest of which the members have every file between them, and whose save is older than that
 * of `before` if that is given; or NULL. */
const Dt__Version *newest_complete(const struct registrar *registrar, const Dt__Version *before);
/* The attempt that all members wait for; or 0. */
uint32_t all_idle_for(const struct registrar *registrar);
bool has_all_there_is(const struct registrar *registrar); /* of the owner's and the bucket's */

/* resume.c */
const Dt__Version *resume_target(const struct registrar *registrar);
const Dt__Version *resume_lacks(const struct registrar *registrar);
/* The next three are for when all members are idle, and give NULL if there is none. Why a member
 * could not copy its files: */
const char *resume_first_problem(const struct registrar *registrar);
/* The member from whose files the job goes on, as they are. */
const Dt__CheckpointReport *resume_in_place_of(const struct registrar *registrar);
/* The member with a save that the job can neither give to the others nor do without. */
const Dt__CheckpointReport *resume_stranded_by(const struct registrar *registrar);
/* Whether the attempt has yet to show that it could load its save, so that nothing it wrote may
 * bury a newer one. */
bool resume_is_on_trial(struct registrar *registrar, const struct evidence *evidence,
                        bool has_saved, struct registrar_news *news);
void resume_keep_unused_save(const struct registrar *registrar, struct file_list *files,
                             struct pool *pool);
