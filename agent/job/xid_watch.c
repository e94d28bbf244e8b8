#include "agent/job/xid_watch.h"

#include <stdlib.h>

#include "agent/embedded/embedded.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"

/* After the script's own fault, its traceback says more than the Xid. */
#define TRACEBACK_MS SECONDS(3)

enum {
    MOST_NOTES = 20 /* a sick GPU can raise thousands */
};

struct xid_watch {
    struct local_node *node;
    const struct local_node_view *view;
    struct spool *spool;
    bool may_complain;
    bool uses_all; /* otherwise a program's fault may be someone else's */
    pthread_t thread;
    struct wakeup stop;
    struct buf unfinished;
    size_t notes;

    struct monitor lock;
    int64_t trouble_at;
    enum xid_action action;
    char trouble[200];
};

static void take_event(struct xid_watch *watch, const Dt__Gpu *gpu, uint32_t xid)
{
    AUTO(pool_free) struct pool pool = {0};
    enum xid_action action = gpu_watch_note_xid(watch->node->gpus, gpu->uuid, xid);
    const char *text =
        pool_printf(&pool, "GPU %u reported %s%s", gpu->index, xid_describe(&pool, xid),
                    action == XID_REPLACE ? ", and is unhealthy" : "");
    if (watch->notes++ < MOST_NOTES)
        spool_note(watch->spool, "%s", text);
    int64_t due = clock_after(action == XID_REPLACE ? 0 : TRACEBACK_MS);
    HOLD(&watch->lock);
    if (action >= (watch->uses_all ? XID_RESTART : XID_REPLACE) && due < watch->trouble_at) {
        watch->trouble_at = due;
        watch->action = action;
        text_copy(watch->trouble, sizeof watch->trouble, text);
    }
}

static void complain(const struct xid_watch *watch, const char *why)
{
    if (watch->may_complain)
        spool_note(watch->spool, "the GPUs' Xid errors cannot be watched: %s", why);
}

static void take_line(void *context, char *line)
{
    struct xid_watch *watch = context;
    const char *error = embedded_value(line, "error");
    char *rest = (char *)embedded_value(line, "xid");
    int64_t index, xid;
    if (error)
        complain(watch, error);
    else if (rest && parse_count(text_split(&rest, ' '), &index) && rest &&
             parse_count(rest, &xid) && (size_t)index < watch->view->gpus.count)
        take_event(watch, watch->view->gpus.gpus[index], (uint32_t)xid);
}

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    (void)index;
    (void)is_errors;
    embedded_read_lines(&((struct xid_watch *)context)->unfinished, data, size, take_line, context);
}

static int64_t on_tick(void *context)
{
    return wakeup_wait(&((struct xid_watch *)context)->stop, 0) ? 0 : KEEP_GOING;
}

static void *run_child(void *argument)
{
    struct xid_watch *watch = argument;
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    const char *program =
        embedded_path(&pool, watch->node->programs_folder, EMBEDDED_XID_WATCH, &err);
    if (!program) {
        complain(watch, err.msg);
        return NULL;
    }
    struct process_spec spec = {.env = watch->view->env, .folder = "/"};
    strings_add(&pool, &spec.argv, program);
    for (size_t i = 0; i < watch->view->gpus.count; i++)
        strings_add(&pool, &spec.argv, watch->view->gpus.gpus[i]->uuid);
    process_set_run(&spec, 1,
                    &(struct process_set_hooks){watch, .output = on_output, .tick = on_tick,
                                                .wake_fd = watch->stop.read_fd});
    return NULL;
}

struct xid_watch *xid_watch_start(struct local_node *node, const struct local_node_view *view,
                                  struct spool *spool, bool may_complain, size_t workers)
{
    if (view->gpus.count == 0)
        return NULL;
    struct xid_watch *watch = xcalloc(1, sizeof *watch);
    *watch = (struct xid_watch){
        node, view, spool, may_complain, workers >= view->gpus.count, .trouble_at = NEVER};
    monitor_init(&watch->lock);
    wakeup_init(&watch->stop);
    watch->thread = thread_start(run_child, watch);
    return watch;
}

void xid_watch_stop(struct xid_watch *watch)
{
    if (!watch)
        return;
    wakeup_raise(&watch->stop);
    pthread_join(watch->thread, NULL);
    wakeup_destroy(&watch->stop);
    monitor_destroy(&watch->lock);
    buf_free(&watch->unfinished);
    free(watch);
}

enum xid_action xid_watch_trouble(struct xid_watch *watch, char *why, size_t size)
{
    if (!watch)
        return XID_LOG;
    HOLD(&watch->lock);
    text_copy(why, size, watch->trouble);
    return clock_left(watch->trouble_at) == 0 ? watch->action : XID_LOG;
}
