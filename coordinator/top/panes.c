#include "coordinator/top/panes.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/top/screen.h"
#include "coordinator/ui/table.h"

#define WIDE 10000
#define HOT_C 85
#define MUCH_WAITING 0.25

enum {
    USUAL_SUMMARY_ROWS = 4,
    SWEEP_SUMMARY_ROWS = 3,
    NAME_WIDTH = 14,
    WIDEST_NAME = 26,
    BAR_WIDTH = 10
};

static double number(const cJSON *object, const char *key)
{
    return json_number(object, key, NAN);
}

static const char *duration(struct pool *pool, double seconds)
{
    return pool_string(pool,
                       format_duration((int64_t)MIN(MAX(round(seconds), 0), 1e12) * 1000).text);
}

int put(int row, int column, enum ink ink, const char *text)
{
    return screen_put(row, column, WIDE, ink, text);
}

/* "label value", unless the value is NULL. */
static int put_fact(int row, int column, const char *label, enum ink ink, const char *value)
{
    return value ? put(row, put(row, column, FAINT, label) + 1, ink, value) + 2 : column;
}

static int put_bar(int row, int column, double share, enum ink ink)
{
    bool blocks = screen_has_blocks();
    for (int i = 0; i < BAR_WIDTH; i++) {
        bool is_full = share * BAR_WIDTH >= i + 0.5;
        put(row, column + i, is_full ? ink : FAINT,
            is_full ? (blocks ? "━" : "#") : (blocks ? "─" : "."));
    }
    return column + BAR_WIDTH + 1;
}

void put_heading(struct pane pane, const char *text, const char *right)
{
    screen_put(pane.row, 0, WIDE, HEADING, pool_printf(pane.pool, "%-*s", screen_columns(), text));
    put(pane.row, MAX(screen_columns() - (int)strlen(right), (int)strlen(text) + 1), HEADING,
        right);
}

/* Each column is the mean of its share of the points. */
static void put_sparkline(struct pane pane, int row, int column, const cJSON *points)
{
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[] = {"_", "_", ".", ".", "-", "-", "^", "^"};
    int count = cJSON_GetArraySize(points), width = MIN(screen_columns() - column, count), at = 0;
    if (width < 2)
        return;
    double *sums = POOL_NEW(pane.pool, double, width), *shares = POOL_NEW(pane.pool, double, width);
    double least = INFINITY, most = -INFINITY;
    const cJSON *point;
    cJSON_ArrayForEach (point, points) {
        int bucket = at++ * width / count;
        sums[bucket] += cJSON_GetNumberValue(cJSON_GetArrayItem(point, 2));
        shares[bucket]++;
    }
    for (int i = 0; i < width; i++) {
        sums[i] /= shares[i];
        least = fmin(least, sums[i]);
        most = fmax(most, sums[i]);
    }
    for (int i = 0; i < width; i++) {
        int level = (int)fmin(fmax((sums[i] - least) / (most - least) * 8, 0), 7);
        put(row, column + i, ACCENT, (screen_has_blocks() ? blocks : letters)[level]);
    }
}

static void draw_progress(struct pane pane, const cJSON *job, const cJSON *losses)
{
    struct pool *pool = pane.pool;
    const cJSON *progress = json_get(job, "progress"), *metric;
    double step = number(progress, "step"), total = number(progress, "total_steps");
    double pace = number(progress, "steps_per_s"), left_s = number(progress, "seconds_left");
    int row = pane.row + 1, column = 0;
    if (!isnan(step))
        column = put_fact(row, 0, "step", STRONG,
                          pool_printf(pool, "%.0f%s", step,
                                      isnan(total) ? "" : pool_printf(pool, "/%.0f", total)));
    if (total > 0)
        column = put_bar(row, column, step / total, ACCENT) + 1;
    if (!isnan(pace))
        column = put(row, column, PLAIN, pool_printf(pool, "%.3g steps/s", pace)) + 2;
    if (!isnan(left_s))
        column = put(row, column, PLAIN, pool_printf(pool, "%s left", duration(pool, left_s))) + 2;
    cJSON_ArrayForEach (metric, json_get(progress, "metrics"))
        if (cJSON_IsNumber(metric) && !json_get(progress, metric->string))
            column = put_fact(row, column, metric->string, PLAIN,
                              pool_printf(pool, "%.5g", metric->valuedouble));
    if (!column)
        put(row, 0, FAINT, json_text(job, "waiting_for", "no step has been printed yet"));
    bool has_diverged = cJSON_IsTrue(json_get(progress, "diverged"));
    double loss = number(progress, "loss"), validation = number(progress, "val_loss");
    column = put_fact(row + 1, 0, "loss", has_diverged ? BAD : STRONG,
                      has_diverged  ? "NaN"
                      : isnan(loss) ? "-"
                                    : pool_printf(pool, "%-8.5g", loss));
    column = put_fact(row + 1, column, "val_loss", PLAIN,
                      isnan(validation) ? NULL : pool_printf(pool, "%-8.5g", validation));
    put_sparkline(pane, row + 1, column, losses);
}

static void draw_money(struct pane pane, const cJSON *job)
{
    struct pool *pool = pane.pool;
    const cJSON *cost = json_get(job, "cost");
    double spent = fmax(number(cost, "spent"), 0), budget = number(cost, "budget");
    double price = number(cost, "per_hour"), projected = number(cost, "projected");
    double age_s = number(job, "checkpoint_age_s");
    int row = pane.row + MIN(pane.rows, USUAL_SUMMARY_ROWS) - 1, column = 0;
    if (spent > 0 || price > 0 || budget > 0)
        column = put_fact(row, 0, "spent", STRONG,
                          pool_printf(pool, "$%.2f%s", spent,
                                      budget > 0 ? pool_printf(pool, " of $%.2f", budget) : ""));
    if (budget > 0)
        column = put_bar(row, column - 1, spent / budget, spent > 0.8 * budget ? BAD : GOOD);
    if (price > 0)
        column = put(row, column, PLAIN, pool_printf(pool, "$%.2f/h", price)) + 2;
    column = put_fact(row, column, "in all", projected > budget ? BAD : PLAIN,
                      isnan(projected) ? NULL : pool_printf(pool, "$%.2f", projected));
    if (pane.rows > SWEEP_SUMMARY_ROWS)
        put_fact(row, column, "checkpoint", PLAIN,
                 isnan(age_s) ? "-" : pool_printf(pool, "%s ago", duration(pool, age_s)));
}

static void draw_rounds(struct pane pane, const cJSON *job)
{
    struct pool *pool = pane.pool;
    const cJSON *rounds = json_get(job, "low_traffic");
    double waiting = number(job, "network_wait_share"), drift = number(rounds, "drift");
    int row = pane.row + USUAL_SUMMARY_ROWS;
    int column = put_fact(row, 0, "round", STRONG, figure(pool, number(rounds, "round"), 0, ""));
    column = put_fact(row, column, "steps in each", PLAIN,
                      figure(pool, number(rounds, "steps_per_round"), 0, ""));
    column = put_fact(row, column, "waiting", waiting > MUCH_WAITING ? WARY : PLAIN,
                      figure(pool, 100 * waiting, 0, "%"));
    put_fact(row, column, "drift", PLAIN,
             isnan(drift) ? NULL : pool_printf(pool, "%.2g%%", 100 * drift));
}

int count_summary_rows(const cJSON *view)
{
    if (json_get(view, "trials"))
        return SWEEP_SUMMARY_ROWS;
    return USUAL_SUMMARY_ROWS + cJSON_IsObject(json_get(json_get(view, "job"), "low_traffic"));
}

void draw_summary(struct pane pane, const cJSON *view, const cJSON *losses)
{
    struct pool *pool = pane.pool;
    const cJSON *job = json_get(view, "job");
    const char *state = json_text(job, "state", "no job"),
               *problem = json_text(view, "problem", NULL);
    int nodes = cJSON_GetArraySize(json_get(view, "nodes"));
    enum ink ink = text_equal(state, "running") || text_equal(state, "succeeded") ? GOOD
                   : text_equal(state, "failed")                                  ? BAD
                                                                                  : WARY;
    int column = put(pane.row, 0, STRONG, json_text(view, "cluster", "")) + 2;
    column = put(pane.row, column, ink, state) + 2;
    if (number(job, "attempt") > 1)
        column = put_fact(pane.row, column, "attempt", PLAIN,
                          figure(pool, number(job, "attempt"), 0, ""));
    column = put(pane.row, column, PLAIN,
                 pool_printf(pool, "%d %s node%s", nodes, json_text(view, "provider", ""),
                             text_plural((size_t)nodes))) +
             2;
    put(pane.row, column, problem ? BAD : FAINT, problem ? problem : json_text(job, "id", ""));
    if (!cJSON_IsObject(job))
        return;
    if (json_get(view, "trials"))
        draw_trial_counts((struct pane){pool, pane.row + 1, 1}, view);
    else
        draw_progress(pane, job, losses);
    draw_money(pane, job);
    if (pane.rows > USUAL_SUMMARY_ROWS)
        draw_rounds(pane, job);
}

int count_gpu_rows(const cJSON *view)
{
    int rows = 0;
    const cJSON *node;
    cJSON_ArrayForEach (node, json_get(view, "nodes"))
        rows += MAX(cJSON_GetArraySize(json_get(node, "gpus")), 1);
    return rows;
}

static const char *short_name(const char *name)
{
    static const char *const makers[] = {"NVIDIA ", "GeForce ", "Tesla "};
    for (size_t i = 0; i < COUNT_OF(makers); i++)
        name = text_after(name, makers[i]) ? text_after(name, makers[i]) : name;
    return name;
}

static int name_width(void)
{
    return MIN(NAME_WIDTH + MAX(screen_columns() - 80, 0), WIDEST_NAME);
}

/* A node with no GPU shows its processors and its own memory. */
static void draw_gpu(struct pool *pool, int row, const cJSON *node, const cJSON *gpu)
{
    const cJSON *source = gpu ? gpu : json_get(node, "host");
    double stale_s = number(node, "stale_s"), heat = number(gpu, "temperature_c");
    double load = number(source, gpu ? "utilization" : "cpu_percent");
    bool is_stale = !isnan(stale_s);
    enum ink ink = is_stale ? FAINT : PLAIN;
    put(row, 0, ink,
        pool_printf(pool, "%4.0f %3s", number(node, "index"),
                    figure(pool, number(gpu, "index"), 0, "")));
    screen_put(row, 9, name_width(), ink,
               gpu                      ? short_name(json_text(gpu, "name", ""))
               : cJSON_IsObject(source) ? "CPU"
                                        : "");
    int column = put_bar(row, 10 + name_width(), load / 100,
                         is_stale    ? FAINT
                         : load < 50 ? WARY
                                     : GOOD);
    const char *memory =
        pool_printf(pool, "%s/%s", figure(pool, number(source, "memory_used_mib") / 1024, 1, ""),
                    figure(pool, number(source, "memory_total_mib") / 1024, 0, "G"));
    column =
        put(row, column, ink, pool_printf(pool, "%4s %10s", figure(pool, load, 0, "%"), memory));
    column = put(row, column, heat >= HOT_C && !is_stale ? WARY : ink,
                 pool_printf(pool, " %4s", figure(pool, heat, 0, "C")));
    column = put(row, column, ink,
                 pool_printf(pool, " %5s ", figure(pool, number(gpu, "power_w"), 0, "W")));
    const char *state = json_text(node, "state", ""), *health = json_text(gpu, "health", "ok");
    bool is_up = text_equal(state, "ready");
    if (is_stale)
        put(row, column, BAD,
            pool_printf(pool, "%s %s", is_up ? "stale" : state, duration(pool, stale_s)));
    else
        put(row, column, is_up && text_equal(health, "ok") ? GOOD : WARY, is_up ? health : state);
}

void draw_gpus(struct pane pane, const cJSON *view, int first)
{
    int total = count_gpu_rows(view), at = 0, shown = pane.rows - 1;
    const char *position =
        total > shown ? pool_printf(pane.pool, "%d/%d", MIN(first + shown, total), total) : "";
    put_heading(pane,
                pool_printf(pane.pool, "NODE GPU %-*s %-15s %10s TEMP POWER STATE", name_width(),
                            "NAME", "LOAD", "MEMORY"),
                position);
    const cJSON *node;
    cJSON_ArrayForEach (node, json_get(view, "nodes")) {
        const cJSON *gpu = cJSON_GetArrayItem(json_get(node, "gpus"), 0);
        do {
            if (at >= first && at < first + shown)
                draw_gpu(pane.pool, pane.row + 1 + at - first, node, gpu);
            at++;
        } while (gpu && (gpu = gpu->next));
    }
}

void draw_events(struct pane pane, const cJSON *events)
{
    int count = cJSON_GetArraySize(events), first = MAX(count - (pane.rows - 1), 0);
    put_heading(pane, "EVENTS", "");
    for (int i = first; i < count; i++) {
        const cJSON *event = cJSON_GetArrayItem(events, i);
        const char *kind = json_text(event, "kind", "");
        time_t seconds = (time_t)json_number(event, "time", 0);
        struct tm local;
        char when[16] = "";
        if (localtime_r(&seconds, &local))
            strftime(when, sizeof when, "%H:%M:%S ", &local);
        int row = pane.row + 1 + i - first;
        put(row, put(row, 0, FAINT, when),
            strstr("alert lost preempted limit", kind) ? WARY : PLAIN,
            json_text(event, "text", ""));
    }
}

void draw_log(struct pane pane, const cJSON *lines, const char *scrolled)
{
    int row = pane.row;
    const cJSON *line;
    put_heading(pane, "LOG", pool_printf(pane.pool, "arrows scroll the %s, q quits", scrolled));
    cJSON_ArrayForEach (line, lines) {
        double rank = number(line, "rank"), node = number(line, "node");
        const char *source = !isnan(rank)   ? pool_printf(pane.pool, "[rank %.0f] ", rank)
                             : !isnan(node) ? pool_printf(pane.pool, "[node %.0f] ", node)
                                            : "[job] ";
        row++;
        put(row, put(row, 0, FAINT, source), isnan(rank) ? FAINT : PLAIN,
            json_text(line, "line", ""));
    }
}
