/* Telling from a file's changes how the script uses it. */
#include "agent/checkpoint/tracked.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/checkpoint/cache.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"

#define CHECK_OPEN_EVERY_MS 500
#define CLOSED_BY_THE_END_MS 500 /* we hear of a close before we hear of the process's end */
#define STALLED_MS 200
#define LONGEST_SETTLE_MS SECONDS(5) /* however long saves are to settle, open files need not */
#define LEAST_BINARY_LOG_BYTES 16
#define LARGEST_RESTLESS_BYTES (16 * MIB)

enum {
    STANDING_SETTLE_TIMES = 6,
    RESTLESS_CHANGES = 8,
    /* Some saves have chunks that are named by hashes, and slower streams leave pauses. */
    RESTLESS_RANDOM_NAMES = 128
};

static struct counted_shape *count_of(struct tracker *tracker, uint64_t shape)
{
    struct counted_shape *counted = &tracker->shapes[shape % COUNTED_SHAPES];
    if (counted->shape != shape && !counted->is_restless)
        *counted = (struct counted_shape){.shape = shape};
    return counted->shape == shape ? counted : NULL;
}

/* Random names, as of hashes and temporary files, share only their folder and their length. */
static uint64_t random_name_shape(const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    return path_shape(path_parent(&pool, path)) + strlen(path_base(path));
}

static void count_write(struct tracker *tracker, uint64_t shape, uint32_t restless_from)
{
    struct counted_shape *counted = count_of(tracker, shape);
    if (!counted)
        return;
    counted->changes++;
    counted->restless_from = restless_from;
}

static bool is_restless_shape(const struct tracker *tracker, uint64_t shape)
{
    const struct counted_shape *counted = &tracker->shapes[shape % COUNTED_SHAPES];
    return counted->shape == shape && counted->is_restless;
}

static bool is_restless(const struct tracker *tracker, const struct tracked *file)
{
    return file->size < LARGEST_RESTLESS_BYTES &&
           (is_restless_shape(tracker, path_shape(file->path)) ||
            is_restless_shape(tracker, random_name_shape(file->path)));
}

/* Numbers tell the files of one save apart if they are shards, or in a numbered folder. */
static uint64_t settle_time_name(const char *path)
{
    const char *name = path_base(path), *folder = name > path ? name - 1 : path;
    bool is_in_numbered_folder = false;
    for (; folder > path && folder[-1] != '/'; folder--)
        is_in_numbered_folder |= folder[-1] >= '0' && folder[-1] <= '9';
    uint64_t hash = path_shape(path);
    for (const char *at = name; *at && (is_in_numbered_folder || name_is_shard(name)); at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return hash;
}

static void count_change(struct tracker *tracker, const struct tracked *file, bool is_new_save)
{
    if (file->use != DT__FILE_USE__USE_SAVED) {
        tracker->view.other_changes++;
        return;
    }
    tracker->view.saved_changes++;
    if (!tracker->has_noted_change)
        settle_time_note_change(&tracker->view.settle, tracker->now);
    tracker->has_noted_change = true;
    settle_time_note_file(&tracker->view.settle, settle_time_name(file->path), is_new_save);
}

static void set_open(struct tracker *tracker, struct tracked *file, bool is_open)
{
    struct tracked **link = &tracker->open;
    while (*link && *link != file)
        link = &(*link)->next_open;
    bool is_listed = *link, belongs = is_open && file->use == DT__FILE_USE__USE_SAVED;
    if (is_listed != belongs) {
        *link = belongs ? file : file->next_open;
        file->next_open = NULL;
    }
    if (is_open && !file->is_open)
        file->opened_at = tracker->now;
    file->is_open = is_open;
}

static const Dt__File *find_open(struct tracker *tracker, const struct tracked *file)
{
    if (!tracker->knows_open_files)
        tracker->open_files = notices_open_files(&tracker->look_pool);
    tracker->knows_open_files = true;
    return file_list_find(&tracker->open_files, file->real);
}

/* For a file that nothing has open. It may have been finished since it was measured, and its last
 * bytes would then pass for the growth of a log. Returns whether it has changed. */
static bool measure_again(struct tracked *file)
{
    struct stat info;
    return stat(file->real, &info) == 0 && S_ISREG(info.st_mode) && tracked_measure(file, &info);
}

/* When there is no room, a stream of files pushes out its own kind and not a save. */
static void make_room_for_write(struct tracker *tracker, const char *path)
{
    if (tracker->write_count < KEPT_WRITES)
        return;
    uint64_t shape = path_shape(path);
    size_t oldest = 0;
    while (oldest < KEPT_WRITES && tracker->writes[oldest].shape != shape)
        oldest++;
    struct write *dropped = &tracker->writes[oldest % KEPT_WRITES];
    pool_free(&dropped->pool);
    memmove(dropped, dropped + 1,
            (size_t)(tracker->writes + --tracker->write_count - dropped) * sizeof *dropped);
}

static void add_write(struct tracker *tracker, const struct tracked *file, struct sighting sighting,
                      bool was_open)
{
    make_room_for_write(tracker, file->path);
    struct write *write = &tracker->writes[tracker->write_count++];
    *write = (struct write){.at = sighting.at, .shape = path_shape(file->path)};
    Dt__Write *message = write->message = NEW_MESSAGE(&write->pool, write);
    message->serial = ++tracker->serial;
    message->path = pool_string(&write->pool, file->path);
    if (sighting.kind == NOTICE_MOVED_IN)
        message->renamed_from =
            pool_string(&write->pool, sighting.moved_from ? sighting.moved_from : "/");
    message->took_ms = was_open ? tracker->now - file->opened_at : 0;
    message->size = file->size;
    message->step = tracker->steps.latest;
    message->step_is_own = tracker->steps.are_own;
    message->may_be_cut = !tracker->has_walked;
    const struct counted_shape *counted = count_of(tracker, write->shape);
    bool is_first_of_its_shape = !counted || !counted->changes;
    if (is_first_of_its_shape)
        count_write(tracker, random_name_shape(file->path), RESTLESS_RANDOM_NAMES);
    count_write(tracker, write->shape, RESTLESS_CHANGES);
}

/* "1" may become "10", so a text must have ended its line. A save may have been seen half written
 * just after a close, as when several ranks write one file. */
static bool has_only_grown(const struct tracked *file, int fd)
{
    bool could_grow = file->ends.is_text
                          ? file->ends.ends_a_line || file->use == DT__FILE_USE__USE_APPENDED
                          : file->closed_size >= LEAST_BINARY_LOG_BYTES;
    return could_grow && file->ends.hash && file->size > file->closed_size &&
           format_read_ends(fd, file->closed_size).hash == file->ends.hash &&
           (file->use || format_of(fd, file->closed_size) != DT__FILE_FORMAT__FORMAT_CUT);
}

static bool is_part_of_a_database(struct tracker *tracker, const struct tracked *file)
{
    size_t length = format_database_length(file->path);
    const struct tracked *database =
        length ? tracker_find(tracker, pool_copy(&tracker->look_pool, file->path, length)) : NULL;
    return database && (database->ends.is_database || !database->size);
}

/* Any file that is replaced or cut back counts as saved again. */
static void read_use(struct tracker *tracker, struct tracked *file, struct sighting sighting,
                     bool is_open)
{
    AUTO(io_close) int fd = tree_open(file->real);
    bool has_grown = sighting.kind != NOTICE_MOVED_IN && has_only_grown(file, fd);
    bool was_empty = file->use == DT__FILE_USE__USE_APPENDED && !file->closed_size;
    struct file_ends ends = format_read_ends(fd, file->size);
    if (ends.is_database || is_part_of_a_database(tracker, file) || is_restless(tracker, file))
        file->use = DT__FILE_USE__USE_LIVE;
    else if (has_grown || was_empty)
        file->use = DT__FILE_USE__USE_APPENDED;
    else if (file->use != DT__FILE_USE__USE_LIVE || !file->is_open)
        file->use = DT__FILE_USE__USE_SAVED;
    /* A save that is being written grows too, so it is measured only once it is closed. */
    if (!is_open || file->use != DT__FILE_USE__USE_SAVED) {
        file->ends = ends;
        file->closed_size = file->size;
    } else {
        file->ends.hash = 0;
    }
}

void uses_note_change(struct tracker *tracker, struct tracked *file, struct sighting sighting,
                      bool is_rewritten)
{
    bool is_regular = file->kind == DT__FILE_KIND__FILE_REGULAR, was_open = file->is_open;
    bool is_open = is_regular && sighting.kind == NOTICE_WRITING;
    if (is_regular && sighting.kind == NOTICE_TOUCHED) {
        bool may_be_a_save = is_rewritten && !file->use;
        is_open = may_be_a_save ? find_open(tracker, file) != NULL : was_open;
        if (may_be_a_save && !is_open)
            measure_again(file);
    }
    bool is_closed_now = !is_open && (is_rewritten || was_open);
    if (is_regular && (is_rewritten || (is_closed_now && !file->use)))
        read_use(tracker, file, sighting, is_open);
    if (file->kind == DT__FILE_KIND__FILE_LINK && is_restless(tracker, file))
        file->use = DT__FILE_USE__USE_LIVE;
    if (is_rewritten) {
        file->changed_at = sighting.at;
        file->is_early = !tracker->steps.count;
        file->is_prepared = false;
    }
    set_open(tracker, file, is_open);
    count_change(tracker, file, is_closed_now);
    if (!is_closed_now || file->use || file->kind == DT__FILE_KIND__FILE_FOLDER)
        return;
    add_write(tracker, file, sighting, was_open);
    file->closed_at = tracker->now;
    file->stalled_ms = was_open ? tracker->now - file->changed_at : 0;
    bool has_moved_on = MAX(tracker->saved_at, tracker->steps.went_on_at) > file->changed_at;
    file->may_be_a_log = !file->has_been_saved && (has_moved_on || file->ends.ends_a_line);
    tracker->saved_at = tracker->now;
    tracker->view.has_saved_again |= file->is_new;
    tracker->view.new_bytes += file->size;
    file->has_been_saved = file->is_new = true;
}

/* A model is spared, since the launcher may be that of an evaluation after the training. */
static void mark_prepared(void *context, struct tracked *file)
{
    struct tracker *tracker = context;
    if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->use || !file->is_early ||
        file->modified_ns > tracker->steps.launched_ns)
        return;
    AUTO(io_close) int fd = tree_open(file->real);
    file->is_prepared = !format_holds_a_model(format_of(fd, file->size));
    tracker->view.saved_changes += file->is_prepared;
}

void uses_note_launch(struct tracker *tracker)
{
    tracker_each(tracker, mark_prepared, tracker);
}

void uses_note_first_sight(struct tracker *tracker, struct tracked *file, struct sighting sighting)
{
    const Dt__File *restored = file_list_find(&tracker->start, file->path);
    const Dt__File *known = file_list_find(&tracker->known, file->path);
    const Dt__File *before = known ? known : restored;
    bool is_untouched = restored && restored->stamp == file->stamp;
    if (before && file->kind == DT__FILE_KIND__FILE_REGULAR) {
        AUTO(io_close) int fd = tree_open(file->real);
        file->use = before->use;
        file->has_been_saved = !before->use;
        file->is_early = before->is_early;
        file->closed_size = file->size;
        file->ends = format_read_ends(fd, file->size);
        /* A log of one line has looked like a save so far. */
        if (!is_untouched && !before->use && before->size && file->size > before->size &&
            format_read_ends(fd, before->size).ends_a_line && file_begins_with(fd, before) > 0)
            file->use = DT__FILE_USE__USE_APPENDED;
    }
    if (is_untouched || file->use || file->kind == DT__FILE_KIND__FILE_FOLDER)
        tracker->view.other_changes += !is_untouched;
    else
        uses_note_change(tracker, file, sighting, true);
}

void uses_note_removal(struct tracker *tracker, struct tracked *file)
{
    set_open(tracker, file, false);
    count_change(tracker, file, false);
}

/* Whether a file that is still open is something else than a save that has yet to be finished. */
static Dt__FileUse judge_open_file(const struct tracker *tracker, const struct tracked *file,
                                   const Dt__File *open)
{
    if (open->use == DT__FILE_USE__USE_APPENDED)
        return open->use;
    int64_t settle_ms = MIN(tracker->settle_ms, LONGEST_SETTLE_MS);
    int64_t open_ms = tracker->now - file->opened_at;
    if (open_ms < settle_ms)
        return DT__FILE_USE__USE_SAVED;
    AUTO(io_close) int fd = tree_open(file->real);
    struct file_ends ends = format_read_ends(fd, file->size);
    bool has_moved_on = MAX(tracker->saved_at, tracker->steps.went_on_at) > file->opened_at;
    bool has_stood_long = open_ms >= STANDING_SETTLE_TIMES * MAX(settle_ms, SECONDS(1));
    bool looks_like_a_save =
        file->has_been_saved || format_of(fd, file->size) == DT__FILE_FORMAT__FORMAT_CUT;
    bool is_standing = looks_like_a_save ? has_moved_on && has_stood_long
                                         : has_moved_on || has_stood_long || ends.ends_a_line;
    if (!is_standing)
        return DT__FILE_USE__USE_SAVED;
    return ends.is_text && !file->has_been_saved ? DT__FILE_USE__USE_APPENDED
                                                 : DT__FILE_USE__USE_LIVE;
}

static void let_stand(struct tracker *tracker, struct tracked *file, Dt__FileUse use)
{
    AUTO(io_close) int fd = tree_open(file->real);
    file->use = use;
    file->closed_size = file->size;
    file->ends = format_read_ends(fd, file->size);
    set_open(tracker, file, file->is_open);
    tracker->view.other_changes++;
}

void uses_review_open_files(struct tracker *tracker, bool at_once)
{
    if (!tracker->open ||
        (!at_once && tracker->now - MAX(tracker->checked_open_at, tracker->open->opened_at) <
                         MIN(CHECK_OPEN_EVERY_MS, tracker->settle_ms / 2)))
        return;
    tracker->checked_open_at = tracker->now;
    for (struct tracked *file = tracker->open, *next; file; file = next) {
        next = file->next_open;
        const Dt__File *open = find_open(tracker, file);
        Dt__FileUse use = open ? judge_open_file(tracker, file, open) : DT__FILE_USE__USE_SAVED;
        if (use)
            let_stand(tracker, file, use);
        else if (!open && file->changed_at < tracker->now) /* as a hard link, which none closes */
            uses_note_change(tracker, file, (struct sighting){NOTICE_CLOSED, .at = tracker->now},
                             measure_again(file));
    }
}

void tracker_let_open_files_stand(struct tracker *tracker)
{
    while (tracker->open)
        let_stand(tracker, tracker->open, DT__FILE_USE__USE_LIVE);
    tracker->view.being_saved = NULL;
}

/* Nothing was written to it between the script's last use of it and its closing. */
static void judge_if_left_open(void *context, struct tracked *file)
{
    struct tracker *tracker = context;
    if (file->use || file->stalled_ms < STALLED_MS ||
        file->closed_at < tracker->ended_at - CLOSED_BY_THE_END_MS)
        return;
    if (file->may_be_a_log)
        file->use = file->ends.is_text ? DT__FILE_USE__USE_APPENDED : DT__FILE_USE__USE_LIVE;
    else
        file->is_abandoned = true;
}

void tracker_note_end(struct tracker *tracker, int64_t ended_at)
{
    tracker->ended_at = ended_at;
    tracker->now = clock_ms();
    while (tracker->open)
        uses_note_change(tracker, tracker->open,
                         (struct sighting){NOTICE_CLOSED, .at = tracker->now}, false);
    tracker_each(tracker, judge_if_left_open, tracker);
    for (size_t i = 0; i < tracker->write_count; i++)
        tracker->writes[i].message->may_be_cut |=
            tracker->writes[i].at >= ended_at - CLOSED_BY_THE_END_MS;
    tracker->view.being_saved = NULL;
}

struct review {
    struct tracker *tracker;
    const char *example;
};

static void let_stand_if_restless(void *context, struct tracked *file)
{
    struct review *review = context;
    if (file->use || !file->is_new || !is_restless(review->tracker, file))
        return;
    file->use = DT__FILE_USE__USE_LIVE;
    set_open(review->tracker, file, file->is_open);
    review->example = file->path;
}

const char *tracker_review_restless(struct tracker *tracker, bool are_starved)
{
    struct review review = {tracker, NULL};
    bool has_found = false;
    for (size_t i = 0; i < COUNTED_SHAPES; i++) {
        struct counted_shape *counted = &tracker->shapes[i];
        if (are_starved && counted->changes && counted->changes >= counted->restless_from)
            has_found = counted->is_restless = true;
        counted->changes = 0;
    }
    if (has_found)
        tracker_each(tracker, let_stand_if_restless, &review);
    return review.example;
}

void tracker_writes(const struct tracker *tracker, struct pool *pool, int64_t now,
                    Dt__Write ***writes, size_t *count)
{
    for (size_t i = 0; i < tracker->write_count; i++) {
        Dt__Write *write = message_copy(pool, tracker->writes[i].message);
        write->age_ms = now - tracker->writes[i].at;
        POOL_APPEND(pool, *writes, *count, write);
    }
}
