#include "coordinator/cli/shared/command.h"
#include "coordinator/top/panes.h"
#include "coordinator/top/screen.h"
#include "coordinator/watch/live_view.h"

#define REDRAW_MS 500

enum {
    LEAST_LOG_ROWS = 4,
    MOST_EVENT_ROWS = 9
};

/* The arrows scroll a sweep's trials, or else the GPUs. Returns how many of those have room.
 * `first` is brought within range. */
static int draw(struct live_view *view, int *first)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *snapshot = live_view_snapshot(view);
    AUTO(json_free) cJSON *curves = live_view_curves(view, 0);
    const cJSON *events = json_get(snapshot, "events"), *trials = json_get(snapshot, "trials");
    int summary_rows = count_summary_rows(snapshot), trial_count = cJSON_GetArraySize(trials);
    int gpus = count_gpu_rows(snapshot), left = screen_rows() - summary_rows;
    struct pane trial_pane = {&pool, summary_rows, trials ? MIN(1 + trial_count, left * 2 / 5) : 0};
    left -= trial_pane.rows;
    int event_rows = MIN(MIN(left / 4, MOST_EVENT_ROWS), 1 + MAX(cJSON_GetArraySize(events), 1));
    event_rows = event_rows < 2 ? 0 : event_rows;
    struct pane gpu_pane = {
        &pool, summary_rows + trial_pane.rows,
        MAX(MIN(1 + gpus, left - event_rows - MAX(left / 4, LEAST_LOG_ROWS)), 2)};
    struct pane event_pane = {&pool, gpu_pane.row + gpu_pane.rows, event_rows};
    struct pane log_pane = {&pool, event_pane.row + event_rows, left - gpu_pane.rows - event_rows};
    AUTO(json_free) cJSON *log = live_view_log(view, 0, (size_t)MAX(log_pane.rows - 1, 0));
    int page = (trials ? trial_pane.rows : gpu_pane.rows) - 1;
    *first = MAX(MIN(*first, (trials ? trial_count : gpus) - page), 0);
    screen_clear();
    draw_summary((struct pane){&pool, 0, summary_rows}, snapshot, json_get(curves, "loss"));
    if (trial_pane.rows > 0)
        draw_trials(trial_pane, trials, *first);
    draw_gpus(gpu_pane, snapshot, trials ? 0 : *first);
    if (event_rows)
        draw_events(event_pane, events);
    draw_log(log_pane, json_get(log, "lines"), trials ? "trials" : "GPUs");
    return page;
}

static int show(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct live_view *view = screen_check(err) < 0 ? NULL
                                                   : live_view_start(args->program, &args->settings,
                                                                     platform, LISTING_NEEDED, err);
    if (!view)
        return -1;
    if (screen_open(live_view_stop, err) < 0)
        live_view_exit(err);
    for (int first = 0;;) {
        int page = draw(view, &first);
        enum key key = screen_show(REDRAW_MS);
        if (key == QUIT)
            break;
        first += key == LINE_UP     ? -1
                 : key == LINE_DOWN ? 1
                 : key == PAGE_UP   ? -page
                 : key == PAGE_DOWN ? page
                                    : 0;
    }
    screen_close();
    live_view_exit(NULL);
}

static int top(struct args *args, struct dt_err *err)
{
    return show(args, NULL, err);
}

const struct command top_command = {
    .name = "top",
    .operands = "",
    .summary = "watch the GPUs, the loss, the cost and the log in this terminal",
    .example = "dtrain top",
    .settings = {.names = "job"},
    .run = top,
    .at_platform = show,
};
