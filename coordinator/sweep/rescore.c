#include "coordinator/sweep/rescore.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/env.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/errands.h"
#include "lib/job/job_state.h"
#include "lib/job/metric.h"

static double find_last(const char *key, uint32_t number, const struct metric *metric)
{
    FILE *log = tmpfile();
    double last = NAN, value;
    if (!log)
        return last;
    struct printer *printer = printer_new((struct printer_settings){.output = log, .notes = log});
    trial_print_log(key, number, printer);
    printer_close(printer);
    char *line = NULL;
    size_t room = 0;
    for (fseek(log, 0, SEEK_SET); getline(&line, &room, log) > 0;)
        last = metric_find(metric, line, &value) ? value : last;
    free(line);
    fclose(log);
    return last;
}

int trial_rescore(const char *key, uint32_t number, const char *score,
                  const struct strings *metrics, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredTrial *record = book_load_trial(&pool, key, number);
    const char *pattern = env_get(metrics, score);
    struct metric metric;
    if (!pattern || !trial_is_done(record->state) ||
        !isnan(progress_figure(record->progress, score)))
        return 0;
    if (metric_compile(pool_printf(&pool, "%s=%s", score, pattern), &metric, err) < 0)
        return -1;
    Dt__Metric *found = NEW_MESSAGE(&pool, metric);
    found->name = (char *)score;
    found->value = find_last(key, number, &metric);
    regfree(&metric.pattern);
    if (isnan(found->value))
        return 0;
    if (!record->progress) {
        record->progress = NEW_MESSAGE(&pool, progress);
        record->progress->step = NAN;
    }
    Dt__Progress *progress = record->progress;
    Dt__Metric **all = POOL_NEW(&pool, Dt__Metric *, progress->n_metrics + 1);
    size_t count = 0;
    all[count++] = found;
    for (size_t i = 0; i < progress->n_metrics; i++)
        if (!isnan(progress->metrics[i]->value))
            all[count++] = progress->metrics[i];
    progress->metrics = all;
    progress->n_metrics = count;
    return book_save_trial(key, number, record, err);
}
