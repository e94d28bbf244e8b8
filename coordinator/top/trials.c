/* The panes of `top` that only a sweep has. */
#include "coordinator/top/panes.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/sweep/report.h"
#include "coordinator/ui/table.h"

enum {
    STATE_COLUMN = 11,
    NODE_COLUMN = 25,
    PARAMS_COLUMN = 30
};

static enum ink ink_of(const char *state)
{
    if (text_equal(state, "failed"))
        return BAD;
    if (text_equal(state, "running"))
        return ACCENT;
    return text_equal(state, "succeeded") ? GOOD : FAINT;
}

void draw_trial_counts(struct pane pane, const cJSON *view)
{
    int column = put(pane.row, 0, FAINT, "trials") + 1;
    const cJSON *count;
    cJSON_ArrayForEach (count, json_get(view, "trial_counts"))
        column = put(pane.row, column, ink_of(count->string),
                     pool_printf(pane.pool, "%d %s", count->valueint, count->string)) +
                 2;
}

void draw_trials(struct pane pane, const cJSON *trials, int first)
{
    struct pool *pool = pane.pool;
    int total = cJSON_GetArraySize(trials), shown = MIN(pane.rows - 1, total - first), width = 10;
    for (int i = 0; i < shown; i++)
        width =
            MAX(width, (int)strlen(trial_params_text(pool, cJSON_GetArrayItem(trials, first + i))));
    width = MIN(width, MAX((screen_columns() - PARAMS_COLUMN) / 2 - 6, 10));
    put_heading(
        pane, pool_printf(pool, "TRIAL      STATE         NODE %-*s FIGURES", width, "PARAMETERS"),
        total > shown ? pool_printf(pool, "%d/%d", first + shown, total) : "");
    for (int i = 0; i < shown; i++) {
        const cJSON *trial = cJSON_GetArrayItem(trials, first + i);
        const char *state = json_text(trial, "state", "");
        int row = pane.row + 1 + i;
        put(row, 0, PLAIN, json_text(trial, "id", ""));
        put(row, STATE_COLUMN, ink_of(state), state);
        put(row, NODE_COLUMN, PLAIN, figure(pool, json_number(trial, "node", NAN), 0, ""));
        screen_put(row, PARAMS_COLUMN, width, PLAIN,
                   text_printable(pool, trial_params_text(pool, trial)));
        put(row, PARAMS_COLUMN + width + 1, PLAIN,
            json_text(trial, "cause", trial_metrics_text(pool, trial)));
    }
}
