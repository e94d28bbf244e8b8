/* The tracker's state, shared by tracker.c, which finds the changes, and uses.c, which reads them.
 */
#pragma once

#include "agent/checkpoint/formats.h"
#include "agent/checkpoint/notices.h"
#include "agent/checkpoint/tracker.h"

enum {
    KEPT_WRITES = 512,
    COUNTED_SHAPES = 1024
};

struct write {
    struct pool pool;
    Dt__Write *message; /* but for its age */
    int64_t at;
    uint64_t shape;
};

struct tracked {
    struct tracked *next;      /* in its bucket */
    struct tracked *next_open; /* among the saved files that are open */
    char *path, *real, *target;
    Dt__FileKind kind;
    uint32_t mode;
    uint64_t size, stamp, inode;
    int64_t modified_ns;
    uint64_t seen; /* in which visit */

    Dt__FileUse use;
    bool is_open, is_early, is_abandoned;
    bool is_prepared; /* by the script before its launcher began, so early even with no steps */
    int64_t opened_at, changed_at, closed_at;
    uint64_t closed_size; /* as it was last closed, or last seen to have grown */
    struct file_ends ends;
    bool has_been_saved, is_new; /* ever, and in this attempt */
    int64_t stalled_ms;          /* from its last change to its closing */
    bool may_be_a_log;           /* that was held open until then */
};

/* How a file came to be looked at. */
struct sighting {
    enum notice_kind kind;
    const char *moved_from;
    int64_t at;
};

struct tracker {
    int64_t wall_now; /* read once for a look, so that its writes keep their order */
    const struct scope *scope;
    struct file_list start, known;
    int64_t settle_ms, now;
    struct steps steps;
    struct tracker_view view;

    struct notifier *notifier;
    struct tracked **buckets, *open;
    size_t bucket_count;
    uint64_t visit;
    int64_t walk_at, walk_cost_ms, checked_open_at;
    bool has_walked;

    struct pool look_pool;
    struct file_list open_files; /* of this look */
    bool knows_open_files, has_noted_change;

    struct write writes[KEPT_WRITES];
    size_t write_count;
    uint64_t serial;
    int64_t saved_at, ended_at;
    struct counted_shape {
        uint64_t shape;
        uint32_t changes, restless_from;
        bool is_restless;
    } shapes[COUNTED_SHAPES];
};

/* tracker.c */
struct tracked *tracker_find(const struct tracker *tracker, const char *path);
void tracker_each(const struct tracker *tracker, void (*visit)(void *context, struct tracked *file),
                  void *context);
/* Takes its size and times from `info`, and returns whether its bytes may differ from before. */
bool tracked_measure(struct tracked *file, const struct stat *info);

/* uses.c. `file` has its new size and times; `is_rewritten` says whether its bytes may differ. */
void uses_note_first_sight(struct tracker *tracker, struct tracked *file, struct sighting sighting);
void uses_note_change(struct tracker *tracker, struct tracked *file, struct sighting sighting,
                      bool is_rewritten);
void uses_note_launch(struct tracker *tracker);
void uses_note_removal(struct tracker *tracker, struct tracked *file);
void uses_review_open_files(struct tracker *tracker, bool at_once);
