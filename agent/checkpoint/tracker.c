/* Finding which files have changed: from the kernel's notices, and by walks. */
#include "agent/checkpoint/tracked.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"

#define FIRST_BUCKETS 256
#define SHORTEST_WALK_PAUSE_MS 250
#define CHEAP_WALK_MS 20
/* Walks take at most this share of a core; more where they are the only way to see a save. */
#define WALK_COST_FACTOR 400
#define BLIND_WALK_COST_FACTOR 30

static struct tracked **bucket_of(const struct tracker *tracker, const char *path)
{
    uint64_t hash = 0;
    for (const char *at = path; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return &tracker->buckets[(hash ^ hash >> 32) % tracker->bucket_count];
}

struct tracked *tracker_find(const struct tracker *tracker, const char *path)
{
    struct tracked *file = *bucket_of(tracker, path);
    while (file && !text_equal(file->path, path))
        file = file->next;
    return file;
}

void tracker_each(const struct tracker *tracker, void (*visit)(void *context, struct tracked *file),
                  void *context)
{
    for (size_t i = 0; i < tracker->bucket_count; i++) {
        for (struct tracked *file = tracker->buckets[i], *next; file; file = next) {
            next = file->next;
            visit(context, file);
        }
    }
}

static void insert(void *tracker, struct tracked *file)
{
    struct tracked **bucket = bucket_of(tracker, file->path);
    file->next = *bucket;
    *bucket = file;
}

static void grow_table(struct tracker *tracker)
{
    struct tracked **old = tracker->buckets;
    size_t old_count = tracker->bucket_count;
    tracker->bucket_count = MAX(4 * old_count, FIRST_BUCKETS);
    tracker->buckets = xcalloc(tracker->bucket_count, sizeof(struct tracked *));
    for (size_t i = 0; i < old_count; i++) {
        for (struct tracked *file = old[i], *next; file; file = next) {
            next = file->next;
            insert(tracker, file);
        }
    }
    free(old);
}

static struct tracked *add(struct tracker *tracker, const struct tree_entry *entry)
{
    if (++tracker->view.file_count > tracker->bucket_count)
        grow_table(tracker);
    struct tracked *file = xcalloc(1, sizeof *file + strlen(entry->path) + strlen(entry->real) +
                                          strlen(entry->target) + 3);
    file->path = (char *)(file + 1);
    file->real = stpcpy(file->path, entry->path) + 1;
    file->target = stpcpy(file->real, entry->real) + 1;
    stpcpy(file->target, entry->target);
    insert(tracker, file);
    return file;
}

static void drop(struct tracker *tracker, struct tracked *file)
{
    uses_note_removal(tracker, file);
    struct tracked **link = bucket_of(tracker, file->path);
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    tracker->view.file_count--;
    free(file);
}

struct tracker *tracker_new(const struct scope *scope, struct file_list start,
                            struct file_list known, int64_t settle_ms)
{
    struct tracker *tracker = xcalloc(1, sizeof *tracker);
    tracker->scope = scope;
    tracker->start = start;
    tracker->known = known;
    tracker->settle_ms = settle_ms;
    tracker->view.settle.settle_ms = settle_ms;
    tracker->notifier = notifier_new();
    settle_time_note_change(&tracker->view.settle, clock_ms());
    grow_table(tracker);
    return tracker;
}

static void free_file(void *unused, struct tracked *file)
{
    (void)unused;
    free(file);
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    tracker_each(tracker, free_file, NULL);
    for (size_t i = 0; i < tracker->write_count; i++)
        pool_free(&tracker->writes[i].pool);
    notifier_free(tracker->notifier);
    pool_free(&tracker->look_pool);
    free(tracker->buckets);
    free(tracker);
}

void tracker_set_scope(struct tracker *tracker, const struct scope *scope)
{
    tracker->scope = scope;
    tracker->walk_at = 0;
}

const struct tracker_view *tracker_view(const struct tracker *tracker)
{
    return &tracker->view;
}

bool tracked_measure(struct tracked *file, const struct stat *info)
{
    Dt__File now;
    file_describe(&now, info);
    bool is_rewritten = file->size != now.size || file->modified_ns != now.modified_ns ||
                        file->inode != info->st_ino;
    file->kind = now.kind;
    file->mode = now.mode;
    file->size = now.size;
    file->stamp = now.stamp;
    file->modified_ns = now.modified_ns;
    file->inode = info->st_ino;
    return is_rewritten;
}

/* One notice's file or folder, or all of them. */
struct visit {
    struct tracker *tracker;
    const struct notice *notice; /* NULL in a walk */
    struct changed {
        struct tracked *file;
        bool is_first, is_rewritten;
    } * changed;
    size_t changed_count;
    bool has_linked_file; /* it lies in a folder that is not watched, so only a walk sees it grow */
};

static int take(void *context, const struct tree_entry *entry, struct dt_err *err)
{
    struct visit *visit = context;
    struct tracker *tracker = visit->tracker;
    struct tracked *file = tracker_find(tracker, entry->path);
    Dt__File now;
    file_describe(&now, entry->info);
    if (file && (file->kind != now.kind || !text_equal(file->target, entry->target))) {
        drop(tracker, file);
        file = NULL;
    }
    if (!file && tracker->view.file_count == FILE_COUNT_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "the job has more than %d files", FILE_COUNT_LIMIT);
    struct changed changed = {file ? file : add(tracker, entry), .is_first = !file};
    file = changed.file;
    file->seen = tracker->visit;
    visit->has_linked_file |= file->kind == DT__FILE_KIND__FILE_REGULAR && *file->target;
    bool is_closed_now = file->is_open && visit->notice && visit->notice->kind != NOTICE_WRITING;
    bool is_same = file->kind == DT__FILE_KIND__FILE_FOLDER ||
                   (file->stamp == now.stamp && file->size == now.size && !is_closed_now);
    if (is_same && !changed.is_first)
        return 0;
    changed.is_rewritten = tracked_measure(file, entry->info);
    POOL_APPEND(&tracker->look_pool, visit->changed, visit->changed_count, changed);
    return 0;
}

static void watch_folder(void *context, const struct tree_folder *folder)
{
    notifier_watch(((struct visit *)context)->tracker->notifier, folder);
}

static int compare_times(const void *left, const void *right)
{
    const struct tracked *one = ((const struct changed *)left)->file,
                         *other = ((const struct changed *)right)->file;
    if (one->modified_ns != other->modified_ns)
        return one->modified_ns < other->modified_ns ? -1 : 1;
    return strcmp(one->path, other->path);
}

static struct sighting sighting_of(const struct visit *visit, const struct tracked *file)
{
    struct tracker *tracker = visit->tracker;
    const struct notice *notice = visit->notice;
    struct sighting sighting = {NOTICE_TOUCHED, .at = tracker->now};
    const char *below = notice ? path_below(notice->path, file->path) : NULL;
    if (notice && (!below || notice->kind == NOTICE_MOVED_IN)) {
        sighting.kind = notice->kind;
        sighting.moved_from = notice->moved_from;
    }
    if (below && sighting.moved_from)
        sighting.moved_from = path_join(&tracker->look_pool, notice->moved_from, below);
    if (!tracker->has_walked) /* it was written before anyone looked */
        sighting.at -= MAX(tracker->wall_now - file->modified_ns / 1000000, 0);
    return sighting;
}

/* In the order in which they were written. */
static void note_changes(struct visit *visit)
{
    if (visit->changed_count > 1)
        qsort(visit->changed, visit->changed_count, sizeof *visit->changed, compare_times);
    for (size_t i = 0; i < visit->changed_count; i++) {
        struct changed changed = visit->changed[i];
        struct sighting sighting = sighting_of(visit, changed.file);
        if (changed.is_first)
            uses_note_first_sight(visit->tracker, changed.file, sighting);
        else
            uses_note_change(visit->tracker, changed.file, sighting, changed.is_rewritten);
    }
}

static void drop_if_unseen(void *context, struct tracked *file)
{
    const struct visit *visit = context;
    if (file->seen != visit->tracker->visit &&
        (!visit->notice || file_path_is_within(visit->notice->path, file->path)))
        drop(visit->tracker, file);
}

static int visit_noticed(struct tracker *tracker, const struct notice *notice, struct dt_err *err)
{
    struct visit visit = {tracker, notice, .changed = NULL};
    struct tree_visitor visitor = {&visit, take, .enter = watch_folder};
    const struct tracked *before = tracker_find(tracker, notice->path);
    /* No notice tells of the files that go with a folder's name. */
    bool takes_others_along =
        (notice->is_folder && notice->kind == NOTICE_MOVED_OUT) ||
        (before && before->kind == DT__FILE_KIND__FILE_FOLDER && *before->target);
    tracker->visit++;
    int result = tree_visit(tracker->scope, &visitor, &notice->folder, notice->name, err);
    note_changes(&visit);
    if (visit.has_linked_file)
        tracker->walk_cost_ms = 0;
    struct tracked *file = tracker_find(tracker, notice->path);
    if (result == 0 && takes_others_along)
        tracker_each(tracker, drop_if_unseen, &visit);
    else if (result == 0 && file)
        drop_if_unseen(&visit, file);
    return result;
}

/* A file is looked at once, at the place of its last notice, with what all of them said. */
static int follow_notices(struct tracker *tracker, struct notices notices, struct dt_err *err)
{
    struct pool *pool = &tracker->look_pool;
    struct file_list paths = {0};
    for (size_t i = 0; i < notices.count; i++)
        file_list_add(
            pool, &paths,
            pool_copy(pool, &(Dt__File){.path = (char *)notices.items[i].path}, sizeof(Dt__File)));
    file_list_sort(&paths);
    for (size_t i = 0; i < notices.count; i++) {
        struct notice *notice = &notices.items[i];
        Dt__File *last = file_list_find(&paths, notice->path); /* its stamp: 1 + that index */
        const struct notice *earlier = last->stamp ? &notices.items[last->stamp - 1] : NULL;
        if (earlier && (notice->kind == NOTICE_TOUCHED || earlier->is_folder)) {
            notice->kind = earlier->kind;
            notice->moved_from = earlier->moved_from;
            notice->is_folder |= earlier->is_folder;
        }
        last->stamp = i + 1;
    }
    for (size_t i = 0; i < notices.count; i++)
        if (file_list_find(&paths, notices.items[i].path)->stamp == i + 1 &&
            visit_noticed(tracker, &notices.items[i], err) < 0)
            return -1;
    return 0;
}

static int walk(struct tracker *tracker, struct dt_err *err)
{
    struct visit visit = {.tracker = tracker};
    int64_t began_us = clock_us();
    tracker->visit++;
    int result =
        tree_walk(tracker->scope, &(struct tree_visitor){&visit, take, .enter = watch_folder}, err);
    int64_t cost_us = clock_us() - began_us;
    tracker->knows_open_files = false; /* the walk may have found files that were opened since */
    note_changes(&visit);
    if (result == 0)
        tracker_each(tracker, drop_if_unseen, &visit);
    bool is_blind = result < 0 || notifier_is_blind(tracker->notifier);
    int64_t pause_ms = cost_us * (is_blind ? BLIND_WALK_COST_FACTOR : WALK_COST_FACTOR) / 1000;
    /* Where notices miss something, every copy is preceded by a walk, whatever that costs. */
    tracker->walk_cost_ms = is_blind || visit.has_linked_file ? 0 : cost_us / 1000;
    tracker->walk_at = clock_after(MAX(pause_ms, SHORTEST_WALK_PAUSE_MS));
    tracker->has_walked = true;
    tracker->start = tracker->known = (struct file_list){0};
    return result;
}

int tracker_look(struct tracker *tracker, struct steps steps, enum thoroughness thoroughness,
                 struct dt_err *err)
{
    bool has_just_launched = steps.launched_ns && !tracker->steps.launched_ns;
    tracker->steps = steps;
    tracker->now = clock_ms();
    tracker->wall_now = clock_wall_ms();
    tracker->knows_open_files = tracker->has_noted_change = false;
    struct notices notices = notifier_read(tracker->notifier, &tracker->look_pool);
    int result = follow_notices(tracker, notices, err);
    bool is_due = !clock_left(tracker->walk_at) || notices.some_are_lost || has_just_launched ||
                  thoroughness == WITH_A_WALK ||
                  (thoroughness == BEFORE_COPYING && tracker->walk_cost_ms < CHEAP_WALK_MS);
    if (result < 0) /* the notices after it are lost */
        tracker->walk_at = 0;
    else if (is_due)
        result = walk(tracker, err);
    if (has_just_launched)
        uses_note_launch(tracker);
    uses_review_open_files(tracker, thoroughness != AS_NOTICED);
    tracker->view.settle.went_on_at = steps.went_on_at;
    tracker->view.being_saved = tracker->open ? tracker->open->path : NULL;
    pool_free(&tracker->look_pool);
    return result;
}

struct listing {
    const struct tracker *tracker;
    struct pool *pool;
    struct file_list files;
};

static void list_file(void *context, struct tracked *tracked)
{
    struct listing *listing = context;
    bool is_database_index = tracked->use == DT__FILE_USE__USE_LIVE &&
                             text_ends_with(tracked->path, "-shm"); /* SQLite makes it again */
    /* A script may take an empty checkpoint-N for its newest checkpoint. */
    bool may_mislead = tracked->kind == DT__FILE_KIND__FILE_FOLDER && !*tracked->target &&
                       strpbrk(tracked->path, "0123456789");
    if (is_database_index || may_mislead)
        return;
    Dt__File *file = NEW_MESSAGE(listing->pool, file);
    file->path = pool_string(listing->pool, tracked->path);
    file->origin = pool_string(listing->pool, tracked->real);
    if (*tracked->target)
        file->target = pool_string(listing->pool, tracked->target);
    file->kind = tracked->kind;
    file->mode = tracked->mode;
    file->size = tracked->size;
    file->stamp = tracked->stamp;
    file->modified_ns = tracked->modified_ns;
    file->use = tracked->use;
    file->is_early = tracked->is_prepared || (tracked->is_early && listing->tracker->steps.count);
    file->is_from_training = !tracked->is_early && listing->tracker->steps.count;
    if (tracked->is_open || tracked->is_abandoned)
        file->format = DT__FILE_FORMAT__FORMAT_CUT;
    file_list_add(listing->pool, &listing->files, file);
}

struct file_list tracker_files(const struct tracker *tracker, struct pool *pool)
{
    struct listing listing = {tracker, pool, {0}};
    tracker_each(tracker, list_file, &listing);
    file_list_sort(&listing.files);
    return listing.files;
}
