#include "storage/download.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "storage/internal.h"

#define OUTAGE_MS MINUTES(2)
#define MOST_PAUSED_MS MINUTES(30) /* with no progress */

enum {
    LONGEST_BACK_OFF = 6
};

struct transfer {
    struct download *download;
    uint64_t done;
    uint64_t skip; /* of this reply, as it starts too early */
    bool has_begun;
    bool was_refused_the_shortcut;
};

struct shortcut *shortcut_new(void)
{
    struct shortcut *shortcut = xcalloc(1, sizeof *shortcut);
    monitor_init(&shortcut->lock);
    return shortcut;
}

void shortcut_free(struct shortcut *shortcut)
{
    if (!shortcut)
        return;
    monitor_destroy(&shortcut->lock);
    pool_free(&shortcut->pool);
    free(shortcut);
}

/* Returns 1 if `access` now holds the address that the pieces share. */
static int take_shortcut(const struct download *download, struct access *access, struct dt_err *err)
{
    struct shortcut *shortcut = download->shortcut;
    HOLD(&shortcut->lock);
    if (!shortcut->is_known &&
        link_resolve(download->web, access, &shortcut->pool, &shortcut->url, err) < 0)
        return -1;
    shortcut->is_known = true;
    if (shortcut->url)
        *access = (struct access){.url = shortcut->url};
    return shortcut->url != NULL;
}

static void forget_shortcut(struct shortcut *shortcut, const char *url)
{
    HOLD(&shortcut->lock);
    if (shortcut->url != url) /* another thread has seen to it */
        return;
    shortcut->url = NULL;
    shortcut->is_known = false;
}

static int check_reply(struct transfer *transfer, const struct web_reply *reply, struct dt_err *err)
{
    struct download *download = transfer->download;
    const Dt__Object *object = download->object;
    AUTO(pool_free) struct pool pool = {0};
    const char *etag = web_header(reply, "ETag");
    const char *range = text_after(web_header(reply, "Content-Range"), "bytes ");
    const char *total = range ? strchr(range, '/') : NULL;
    uint64_t wanted = download->offset + transfer->done;
    if ((*object->etag && *etag == '"' &&
         !text_equal(etag_without_quotes(&pool, etag), object->etag)) ||
        (total && total[1] != '*' && !object->has_no_size &&
         strtoull(total + 1, NULL, 10) != object->size))
        return dt_fail(err, DT_ESTATE, NULL, "it has changed since it was listed");
    if (reply->status == 206 && (!range || strtoull(range, NULL, 10) != wanted))
        return dt_fail(err, DT_EPROTO, NULL, "the server sent another part of it");
    transfer->skip = reply->status == 206 ? 0 : wanted;
    download->is_opaque = text_after(web_header(reply, "x-amz-server-side-encryption"), "aws:kms");
    return 0;
}

static int take(void *context, const struct web_reply *reply, const char *data, size_t size,
                struct dt_err *err)
{
    struct transfer *transfer = context;
    struct download *download = transfer->download;
    if (!transfer->has_begun && check_reply(transfer, reply, err) < 0)
        return -1;
    transfer->has_begun = true;
    if (cancellation_is_due(download->web->cancellation))
        return dt_fail(err, DT_ECANCELLED, NULL, "stopped");
    size_t skipped = MIN(size, transfer->skip);
    size_t used = MIN(size - skipped, download->length - transfer->done);
    transfer->skip -= skipped;
    if (used && download->to.write(download->to.context, data + skipped, used, err) < 0) {
        download->failure = SINK_FAILED;
        return -1;
    }
    transfer->done += used;
    return skipped + used < size;
}

static int note_failure(struct download *download)
{
    if (!download->web->has_answered)
        download->failure = SOURCE_UNREACHED;
    return -1;
}

static int try_once(struct transfer *transfer, struct dt_err *err)
{
    struct download *download = transfer->download;
    const Dt__Object *object = download->object;
    download->failure = SOURCE_REFUSED;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct access access = {.url = object->url, .bearer = download->bearer};
    if (download->store &&
        store_locate(download->store, TO_READ, FOR_OURSELVES, object, &pool, &access, err) < 0)
        return -1;
    /* However new, a shared address may have run out: other pieces use it, and laptops sleep. So a
     * refusal is believed only when it comes the long way, by the object's own address. */
    bool may_share = download->shortcut && !transfer->was_refused_the_shortcut;
    int is_shared = may_share ? take_shortcut(download, &access, err) : 0;
    if (is_shared < 0)
        return note_failure(download);
    struct web_request request = {.url = access.url,
                                  .bearer = access.bearer,
                                  .follows = true,
                                  .take = take,
                                  .context = transfer};
    if (!object->has_no_ranges)
        strings_add(&pool, &request.headers,
                    pool_printf(&pool, "Range: bytes=%" PRIu64 "-%" PRIu64,
                                download->offset + transfer->done,
                                download->offset + download->length - 1));
    if (object->is_gzipped)
        strings_add(&pool, &request.headers, "Accept-Encoding: gzip");
    transfer->has_begun = false;
    if (web_send(download->web, &request, &reply, err) < 0)
        return note_failure(download);
    if (!web_succeeded(&reply) && reply.status != 416) {
        store_refusal(&reply, err);
        if (is_shared && !dt_err_is_transient(err)) {
            forget_shortcut(download->shortcut, access.url);
            transfer->was_refused_the_shortcut = true;
            err->code = DT_EUNAVAILABLE;
        }
        return -1;
    }
    if (transfer->done < download->length && download->length != UINT64_MAX)
        return dt_fail(err,
                       transfer->has_begun && reply.status == 206 ? DT_EUNAVAILABLE : DT_ESTATE,
                       NULL, "it is shorter than it was listed");
    return 0;
}

int download_range(struct download *download, struct dt_err *err)
{
    struct transfer transfer = {.download = download};
    int64_t give_up_at = clock_after(OUTAGE_MS), paused_ms = 0;
    for (int failures = 0; transfer.done < download->length; failures++) {
        uint64_t before = transfer.done;
        if (try_once(&transfer, err) == 0)
            break;
        if (transfer.done > before) {
            failures = 0;
            transfer.was_refused_the_shortcut = false;
            give_up_at = clock_after(OUTAGE_MS);
            paused_ms = 0;
        }
        paused_ms += download->web->asked_pause_ms;
        if (paused_ms < MOST_PAUSED_MS)
            give_up_at += download->web->asked_pause_ms;
        if (!clock_left(give_up_at) ||
            !web_back_off(download->web, MIN(failures, LONGEST_BACK_OFF), err))
            return -1;
    }
    return 0;
}

struct team {
    size_t count;
    struct cancellation cancellation;
    int (*work)(void *context, struct web *web, size_t index, struct dt_err *);
    void *context;
    struct dt_err *err;
    atomic_size_t next;
    atomic_bool has_failed;
};

static bool is_over(void *context)
{
    struct team *team = context;
    return team->has_failed || cancellation_is_due(team->cancellation);
}

static void take_turns(void *context, size_t thread)
{
    (void)thread;
    struct team *team = context;
    AUTO(web_close) struct web web = {.cancellation = {is_over, team}};
    struct dt_err err;
    for (size_t index; !is_over(team) && (index = team->next++) < team->count;)
        if (team->work(team->context, &web, index, &err) < 0 &&
            !atomic_exchange(&team->has_failed, true))
            *team->err = err;
}

int web_each(size_t count, size_t threads, struct cancellation cancellation,
             int (*work)(void *context, struct web *web, size_t index, struct dt_err *),
             void *context, struct dt_err *err)
{
    struct team team = {count, cancellation, work, context, .err = err};
    thread_each(MIN(count, threads), take_turns, &team);
    if (cancellation_is_due(cancellation))
        return dt_fail(err, DT_ECANCELLED, NULL, "stopped");
    return team.has_failed ? -1 : 0;
}
