/* The planner's state, shared by its files: commit_planner.c says who holds what, commit.c when the
 * members' states make a version, version.c what is in it, and resume.c which one is resumed. */
#pragma once

#include "agent/checkpoint/commit_planner.h"
#include "agent/checkpoint/judge.h"
#include "agent/checkpoint/unite.h"

struct member_saves {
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

struct commit_planner {
    uint64_t epoch;
    const Dt__CheckpointSettings *settings;
    struct file_layout layout;
    struct member_saves *members;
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
void commit_step(struct commit_planner *planner, struct planner_news *news);
bool commit_is_hungry(const struct commit_planner *planner);
bool commit_is_done(const struct commit_planner *planner); /* once all members are idle */
bool commit_wants_changes(const struct commit_planner *planner, const struct member_saves *member);
bool commit_wants_manifest(const struct commit_planner *planner, const struct member_saves *member);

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
Dt__Manifest *version_make(struct commit_planner *planner, const struct draft *draft,
                           const struct evidence *evidence, struct planner_news *news,
                           struct pool *pool);

/* commit_planner.c */
const Dt__Holding *member_holding(const struct member_saves *member, const Dt__Version *version);
/* The newest of which the members have every file between them, and whose save is older than that
 * of `before` if that is given; or NULL. */
const Dt__Version *newest_complete(const struct commit_planner *planner, const Dt__Version *before);
/* The attempt that all members wait for; or 0. */
uint32_t all_idle_for(const struct commit_planner *planner);
bool has_all_there_is(const struct commit_planner *planner); /* of the owner's and the bucket's */

/* resume.c */
const Dt__Version *resume_target(const struct commit_planner *planner);
const Dt__Version *resume_lacks(const struct commit_planner *planner);
/* The next three are for when all members are idle, and give NULL if there is none. Why a member
 * could not copy its files: */
const char *resume_first_problem(const struct commit_planner *planner);
/* The member from whose files the job goes on, as they are. */
const Dt__CheckpointReport *resume_in_place_of(const struct commit_planner *planner);
/* The member with a save that the job can neither give to the others nor do without. */
const Dt__CheckpointReport *resume_stranded_by(const struct commit_planner *planner);
/* Whether the attempt has yet to show that it could load its save, so that nothing it wrote may
 * bury a newer one. */
bool resume_is_on_trial(struct commit_planner *planner, const struct evidence *evidence,
                        bool has_saved, struct planner_news *news);
void resume_keep_unused_save(const struct commit_planner *planner, struct file_list *files,
                             struct pool *pool);
