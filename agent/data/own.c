/* Staging with no coordinator. */
#include "agent/data/data.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "storage/data_set.h"
#include "storage/stage_steps.h"

#define NEWS_MS SECONDS(10)

struct work {
    struct spool *spool;
    struct transfer_meter meter;
    struct cancellation cancellation;
    atomic_bool is_paused;
    const char *source;
    struct staging *staging;
    _Atomic int64_t news_at;
};

static void note_work(void *context, uint64_t bytes)
{
    struct work *work = context;
    meter_add(work->meter, bytes);
    int64_t due = work->news_at;
    if (work->staging && !clock_left(due) &&
        atomic_compare_exchange_strong(&work->news_at, &due, clock_after(NEWS_MS)))
        spool_note(work->spool, "staging %s: %s of %s", work->source,
                   format_size(staging_done_bytes(work->staging)).text,
                   format_size(staging_total_bytes(work->staging)).text);
}

/* Asked all through a pause, which has an end and so counts as progress at the barrier. */
static bool is_stopped(void *context)
{
    struct work *work = context;
    AUTO(pool_free) struct pool pool = {0};
    const char *pause = data_describe_pause(&pool);
    if (!atomic_exchange(&work->is_paused, *pause != '\0') && *pause)
        spool_note(work->spool, "staging %s: %s", work->source, pause);
    if (*pause)
        meter_add(work->meter, 1);
    return cancellation_is_due(work->cancellation);
}

static int copy_files(struct staging *staging, const Dt__DataSet *set,
                      struct cancellation cancellation, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct ranges missing = staging_missing(staging, &pool);
    for (size_t i = 0; i < missing.count; i++) {
        const char *origin = set->objects[missing.items[i]->object]->origin;
        AUTO(io_close) int fd = open(origin, O_RDONLY | O_CLOEXEC);
        AUTO(piece_close) struct piece piece = {0};
        if (cancellation_is_due(cancellation))
            return dt_fail(err, DT_ECANCELLED, NULL, "stopped");
        if (fd < 0)
            return dt_fail_errno(err, "cannot read %s", origin);
        int lacks = piece_begin(&piece, staging, missing.items[i], err) < 0
                        ? -1
                        : supply_from_file(fd, missing.items[i],
                                           (struct byte_sink){piece_write, &piece}, err);
        if (lacks > 0)
            return dt_fail(err, DT_ESTATE, NULL, "cannot read all of %s", origin);
        if (lacks < 0 || piece_finish(&piece, true, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_its_own_source(struct pool *pool, const Dt__DataSet *set, const char *folder)
{
    const char *there = path_real(pool, path_join(pool, folder, set->objects[0]->path));
    const char *here = path_real(pool, set->objects[0]->origin);
    return there && here && text_equal(there, here);
}

int data_stage_alone(const struct local_node *node, const Dt__DataSet *heading, struct spool *spool,
                     struct staging_watch watch, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(store_close) struct store *store = NULL;
    Dt__DataSet *set = message_copy(&pool, heading);
    struct strings warnings = {0};
    if (store_is_address(set->source) && !(store = store_open(set->source, err)))
        return -1;
    struct work work = {spool, watch.meter, watch.cancellation,
                        .source = url_redact(&pool, set->source), .news_at = clock_after(NEWS_MS)};
    watch = (struct staging_watch){{is_stopped, &work}, {note_work, &work}};
    if (store)
        store->cancellation = watch.cancellation;
    if (data_set_list(&pool, store, set, &warnings, err) < 0)
        return -1;
    for (size_t i = 0; i < warnings.count; i++)
        spool_note(spool, "warning: %s", text_printable(&pool, warnings.items[i]));
    const char *folder = data_folder(&pool, node, set);
    if (!store && is_its_own_source(&pool, set, folder))
        return 0;
    AUTO(staging_close)
    struct staging *staging = work.staging = staging_open(set, folder, watch, err);
    if (!staging || (store ? staging_download(staging, store, err)
                           : copy_files(staging, set, watch.cancellation, err)) < 0)
        return dt_wrap(err, "%s", work.source);
    spool_note(spool, "data: %zu file%s, %s, in %s; fetched %s", set->n_objects,
               text_plural(set->n_objects), format_size(data_set_bytes(set)).text, set->destination,
               format_size(staging_done_bytes(staging)).text);
    return 0;
}
