/* A job's files on this node during one attempt, and how each is being used: saved, appended to,
 * or held open. Only saved files have to be quiet for a snapshot. For one thread. */
#pragma once

#include "agent/checkpoint/settle_time.h"
#include "agent/checkpoint/steps.h"
#include "agent/workspace/tree.h"

struct tracker_view {
    uint64_t saved_changes, other_changes; /* counters */
    struct settle_time settle;             /* of the saved files */
    const char *being_saved; /* one that is open, and not known to be anything else; or NULL */
    size_t file_count;
    uint64_t new_bytes; /* that were saved in this attempt */
    bool has_saved_again;
};

struct tracker;

/* `start` is what was restored, with this disk's stamps. `known` may say how other files were
 * used. Both must last until the first look has returned, and `scope` until it is replaced. */
struct tracker *tracker_new(const struct scope *scope, struct file_list start,
                            struct file_list known, int64_t settle_ms);
void tracker_free(struct tracker *tracker);
void tracker_set_scope(struct tracker *tracker, const struct scope *scope);

enum thoroughness {
    AS_NOTICED, /* with a walk now and then, as its cost allows */
    BEFORE_COPYING,
    WITH_A_WALK
};

int tracker_look(struct tracker *tracker, struct steps steps, enum thoroughness thoroughness,
                 struct dt_err *err);
const struct tracker_view *tracker_view(const struct tracker *tracker);

/* For an explicit commit, by which the script says that none of them is an unfinished save. */
void tracker_let_open_files_stand(struct tracker *tracker);
/* The workers began to end then, so what was closed since may have been closed by their end. */
void tracker_note_end(struct tracker *tracker, int64_t ended_at);
/* Lets small files that have kept changing since the last call hold up no others, if `are_starved`.
 * Returns one of them, or NULL. */
const char *tracker_review_restless(struct tracker *tracker, bool are_starved);

/* Sorted, with their origins. FORMAT_CUT marks those that are open, or were left unfinished. */
struct file_list tracker_files(const struct tracker *tracker, struct pool *pool);
/* The latest, in order. Their ages count from `now`. */
void tracker_writes(const struct tracker *tracker, struct pool *pool, int64_t now,
                    Dt__Write ***writes, size_t *count);
