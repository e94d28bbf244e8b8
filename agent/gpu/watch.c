#include "agent/gpu/watch.h"

#include "agent/host/shell.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/units.h"

#define SMI_TIMEOUT_MS SECONDS(60)

/* What nvidia-smi does not remember of a GPU. */
struct xid_history {
    char *uuid;
    bool had_second_chance;
    uint32_t fatal_xid;
};

struct gpu_watch {
    struct login_env *login;
    uint32_t fields;
    struct monitor lock;
    bool asking, have_reading;
    int64_t asked_at, read_at; /* `asked_at` is the oldest question still unanswered, or 0 */
    struct pool pool;
    struct gpu_list list;
    struct pool history_pool;
    struct xid_history *histories;
    size_t history_count;
};

/* Returns false if nvidia-smi had to be killed. */
static bool query(struct gpu_watch *watch, struct pool *pool, struct gpu_list *list)
{
    AUTO(pool_free) struct pool scratch = {0};
    struct process_spec spec = {.env = login_env_get(watch->login, &scratch), .folder = "/"};
    const char *program = path_search(&scratch, &spec.env, (const char *[]){"nvidia-smi", NULL});
    for (uint32_t asked = 0; program && asked != watch->fields;) {
        asked = watch->fields;
        spec.argv = (struct strings){0};
        STRINGS_ADD(&scratch, &spec.argv, program, smi_query_argument(&scratch, asked),
                    "--format=csv,noheader,nounits");
        AUTO(buf_free) struct buf output = {0};
        struct ending ending;
        if (!process_set_capture(&spec, SMI_TIMEOUT_MS, &output, &ending))
            return false;
        *list = smi_parse(pool, asked, buf_text(&output));
        if (list->count == 0)
            watch->fields = smi_fewer_fields(asked, buf_text(&output));
        if (!list->error && ending_exit_code(ending) != 0)
            list->error =
                pool_printf(pool, "nvidia-smi exited with code %d", ending_exit_code(ending));
    }
    return true;
}

static void *ask(void *argument)
{
    struct gpu_watch *watch = argument;
    struct pool pool = {0};
    struct gpu_list list = {0};
    bool answered = query(watch, &pool, &list);

    HOLD(&watch->lock);
    pool_free(answered ? &watch->pool : &pool);
    if (answered) {
        watch->pool = pool;
        watch->list = list;
        watch->have_reading = true;
        watch->read_at = clock_ms();
        watch->asked_at = 0;
    }
    watch->asking = false;
    monitor_notify(&watch->lock);
    return NULL;
}

struct gpu_watch *gpu_watch_new(struct login_env *login)
{
    struct gpu_watch *watch = xcalloc(1, sizeof *watch);
    watch->login = login;
    watch->fields = SMI_ALL_FIELDS;
    monitor_init(&watch->lock);
    return watch;
}

static struct xid_history *history_of(struct gpu_watch *watch, const char *uuid)
{
    for (size_t i = 0; i < watch->history_count; i++)
        if (text_equal(watch->histories[i].uuid, uuid))
            return &watch->histories[i];
    return NULL;
}

enum xid_action gpu_watch_note_xid(struct gpu_watch *watch, const char *uuid, uint32_t xid)
{
    HOLD(&watch->lock);
    if (!history_of(watch, uuid))
        POOL_APPEND(&watch->history_pool, watch->histories, watch->history_count,
                    ((struct xid_history){.uuid = pool_string(&watch->history_pool, uuid)}));
    struct xid_history *history = history_of(watch, uuid);
    enum xid_action action = xid_action(xid);
    if (action == XID_RESTART_ONCE) {
        action = history->had_second_chance ? XID_REPLACE : XID_RESTART;
        history->had_second_chance = true;
    }
    if (action == XID_REPLACE && !history->fatal_xid)
        history->fatal_xid = xid;
    return action;
}

static Dt__Gpu *without_figures(struct pool *pool, const Dt__Gpu *seen)
{
    Dt__Gpu *gpu = gpu_new(pool);
    gpu->index = seen->index;
    gpu->uuid = pool_string(pool, seen->uuid);
    gpu->name = pool_string(pool, seen->name);
    gpu->memory_total_mib = seen->memory_total_mib;
    return gpu;
}

bool gpu_watch_read(struct gpu_watch *watch, int64_t max_age_ms, int64_t deadline,
                    struct pool *pool, struct gpu_list *list)
{
    HOLD(&watch->lock);
    int64_t oldest = clock_ms() - max_age_ms;
    bool fresh = watch->have_reading && watch->read_at >= oldest;
    if (!fresh && !watch->asking) {
        watch->asked_at = watch->asked_at ? watch->asked_at : clock_ms();
        watch->asking = thread_try_detached(ask, watch);
    }
    while (!fresh && watch->asking && monitor_wait(&watch->lock, deadline))
        fresh = watch->have_reading && watch->read_at >= oldest;

    *list = (struct gpu_list){0};
    for (size_t i = 0; i < watch->list.count; i++) {
        const Dt__Gpu *seen = watch->list.gpus[i];
        Dt__Gpu *gpu = fresh ? message_copy(pool, seen) : without_figures(pool, seen);
        const struct xid_history *history = history_of(watch, gpu->uuid);
        if (history && history->fatal_xid) {
            gpu->health = "failed";
            gpu->problem = xid_describe(pool, history->fatal_xid);
        }
        POOL_APPEND(pool, list->gpus, list->count, gpu);
    }
    if (!fresh)
        list->error = pool_printf(pool, "nvidia-smi has not answered for %s",
                                  format_duration(clock_ms() - watch->asked_at).text);
    else if (watch->list.error)
        list->error = pool_string(pool, watch->list.error);
    return fresh;
}
