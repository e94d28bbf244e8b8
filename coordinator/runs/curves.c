#include "coordinator/runs/curves.h"

#include <math.h>

#include "common/clock.h"
#include "lib/job/job_state.h"

void curves_load(const char *path, struct history *curves)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__History *stored =
        message_load(&pool, &dt__history__descriptor, path, &(struct dt_err){0});
    history_free(curves);
    if (stored)
        history_from_wire(curves, stored, AS_STORED);
}

void curves_save(const char *path, const struct history *curves)
{
    AUTO(pool_free) struct pool pool = {0};
    if (curves->count)
        message_save(path, history_to_wire(&pool, curves, AS_STORED), SURVIVES_CRASH,
                     &(struct dt_err){0});
}

static bool are_equal(double left, double right)
{
    return left == right || (isnan(left) && isnan(right));
}

static void add_if_new(struct history *curves, struct sample sample)
{
    const struct sample *last = curves->count ? &curves->samples[curves->count - 1] : NULL;
    bool is_empty = isnan(sample.step) && isnan(sample.loss) && isnan(sample.validation_loss) &&
                    isnan(sample.score);
    bool is_same = last && last->attempt == sample.attempt && are_equal(last->step, sample.step) &&
                   are_equal(last->loss, sample.loss) && are_equal(last->score, sample.score) &&
                   are_equal(last->validation_loss, sample.validation_loss);
    if (!is_empty && !is_same)
        history_add(curves, sample);
}

void curves_note(struct history *curves, const Dt__Progress *progress, double dollars)
{
    if (progress)
        add_if_new(curves, (struct sample){clock_wall_ms(), progress->attempt, progress->step,
                                           progress_figure(progress, "loss"), NAN,
                                           progress_figure(progress, "val_loss"), NAN, dollars});
}

static double spent_at(const struct history *known, struct spending between, int64_t time_ms)
{
    for (const struct sample *one = known->samples; one < known->samples + known->count; one++) {
        if (one->time_ms <= time_ms && one->time_ms >= between.began_ms) {
            between.began_ms = one->time_ms;
            between.before = one->dollars;
        } else if (one->time_ms > time_ms) {
            between.now_ms = one->time_ms;
            between.now = one->dollars;
            break;
        }
    }
    double share =
        (double)(time_ms - between.began_ms) / (double)MAX(between.now_ms - between.began_ms, 1);
    return between.before + (between.now - between.before) * fmin(fmax(share, 0), 1);
}

void curves_take_nodes(struct history *curves, const Dt__History *theirs, struct spending spending)
{
    AUTO(history_free) struct history nodes = {0};
    struct history merged = {0};
    history_from_wire(&nodes, theirs, AS_AGES);
    if (!nodes.count)
        return;
    for (size_t i = 0; i < curves->count; i++)
        if (curves->samples[i].attempt < nodes.samples[0].attempt)
            history_add(&merged, curves->samples[i]);
    for (size_t i = 0; i < nodes.count; i++) {
        nodes.samples[i].dollars = spent_at(curves, spending, nodes.samples[i].time_ms);
        add_if_new(&merged, nodes.samples[i]);
    }
    history_free(curves);
    *curves = merged;
}

enum {
    COLUMNS = 6
};

/* A sample has the latest validation loss, and a row has it only where it is new. */
static void fill_row(const struct history *curves, size_t index, double row[COLUMNS])
{
    const struct sample *sample = &curves->samples[index];
    bool is_repeated = index && sample[-1].validation_loss == sample->validation_loss;
    row[0] = (double)(sample->time_ms - curves->samples[0].time_ms) / 1000;
    row[1] = sample->dollars;
    row[2] = sample->step;
    row[3] = sample->loss;
    row[4] = is_repeated ? NAN : sample->validation_loss;
    row[5] = sample->attempt;
}

void curves_add_json(cJSON *rows, const struct history *curves)
{
    for (size_t i = 0; i < curves->count; i++) {
        double row[COLUMNS];
        cJSON *cells = cJSON_CreateArray();
        fill_row(curves, i, row);
        for (size_t column = 0; column < COLUMNS; column++)
            json_add_number(cells, NULL, row[column]);
        cJSON_AddItemToArray(rows, cells);
    }
}

void curves_write_csv(const struct history *curves, struct buf *out)
{
    buf_add_text(out, "seconds,dollars,step,loss,val_loss,attempt\n");
    for (size_t i = 0; i < curves->count; i++) {
        double row[COLUMNS];
        fill_row(curves, i, row);
        for (size_t column = 0; column < COLUMNS; column++) {
            if (isfinite(row[column]))
                buf_printf(out, "%.10g", row[column]);
            buf_add_text(out, column + 1 < COLUMNS ? "," : "\n");
        }
    }
}
