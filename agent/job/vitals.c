#include "agent/job/internal.h"

#include <math.h>

#define READ_EACH_SECOND (256 * KIB) /* of a flood, only so much is looked at */
#define SAMPLE_GAP_MS 20             /* between those that the output brings about */
#define HISTORY_FILE "history"

void job_open_vitals(struct job *job)
{
    struct vitals *vitals = &job->vitals;
    AUTO(pool_free) struct pool pool = {0};
    *vitals = (struct vitals){.speaker = SIZE_MAX, .gpu_load = NAN, .heard_from = SIZE_MAX};
    figure_reader_open(&vitals->reader, job->spec->metrics, job->spec->n_metrics);
    vitals->standings = POOL_NEW(&job->pool, struct standing, job->spec->n_members);
    for (size_t i = 0; i < job->spec->n_members; i++)
        vitals->standings[i] = (struct standing){NAN, NAN};
    vitals->costs = POOL_NEW(&job->pool, struct network_cost, job->spec->n_members);
    const Dt__History *stored =
        message_load(&pool, &dt__history__descriptor, path_join(&pool, job->folder, HISTORY_FILE),
                     &(struct dt_err){0});
    job_open_low_traffic(job, stored ? stored->rounds : NULL);
    if (!stored)
        return;
    history_from_wire(&vitals->history, stored, AS_STORED);
    vitals->heard = stored->latest ? message_copy(&vitals->heard_pool, stored->latest) : NULL;
}

void job_free_vitals(struct job *job)
{
    figure_reader_close(&job->vitals.reader);
    history_free(&job->vitals.history);
    pool_free(&job->vitals.heard_pool);
}

void job_save_history(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    if (job->spec->standalone || !job->vitals.history.count)
        return;
    Dt__History *stored = history_to_wire(&pool, &job->vitals.history, AS_STORED);
    stored->latest = job_progress(job, &pool);
    stored->rounds = job_rounds(job, &pool);
    message_save(path_join(&pool, job->folder, HISTORY_FILE), stored, SURVIVES_CRASH,
                 &(struct dt_err){0});
}

Dt__History *job_history(struct job *job, struct pool *pool)
{
    HOLD(&job->lock);
    return history_to_wire(pool, &job->vitals.history, AS_AGES);
}

Dt__History *job_last_history(struct job *job, struct pool *pool)
{
    HOLD(&job->lock);
    return history_to_wire(pool, &job->vitals.history, AS_STORED);
}

/* The last attempt's figures are shown until this one has its own. */
void job_begin_vitals(struct job *job)
{
    struct vitals *vitals = &job->vitals;
    AUTO(pool_free) struct pool pool = {0};
    Dt__Progress *last = job_progress(job, &pool);
    if (last)
        last->steps_per_s = last->rate = NAN;
    vitals->heard_from = SIZE_MAX;
    job_hear_progress(job, SIZE_MAX, last);
    figure_reader_close(&vitals->reader);
    figure_reader_open(&vitals->reader, job->spec->metrics, job->spec->n_metrics);
    vitals->speaker = SIZE_MAX;
    vitals->pace = (struct pace){{0}, {0}, {0}};
    vitals->timing = (struct step_timing){.is_measured = false};
}

void job_read_figures(struct job *job, size_t local_rank, const char *text, size_t size)
{
    struct vitals *vitals = &job->vitals;
    const struct figures *figures = &vitals->reader.figures;
    int64_t now = clock_ms();
    if (now >= vitals->budget_until) {
        vitals->budget_until = now + SECONDS(1);
        vitals->budget = READ_EACH_SECOND;
    }
    if (local_rank > vitals->speaker || !vitals->budget)
        return;
    vitals->budget -= MIN(size, vitals->budget);
    if (!figure_reader_take(&vitals->reader, text, size))
        return;
    vitals->speaker = local_rank;
    pace_note(&vitals->pace, figures->step, now);
    if (vitals->reader.steps_wrap && job->checkpoints)
        checkpoints_note_epochs(job->checkpoints);
    job_note_figures(job, figures->step, figures->has_loss ? figures->loss : NAN, true);
    if (!job->spec->standalone && clock_left(vitals->sample_at) == 0)
        job_add_sample(job);
    struct bad_loss bad = vitals->reader.bad;
    if (alarm_step(&vitals->bad_loss, bad.is_seen, 0, now))
        job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "rank %u's loss is %s%s",
                   job->workers[local_rank].rank, isnan(bad.loss) ? "NaN" : "infinite",
                   isnan(bad.step) ? "" : pool_printf(&job->pool, " at step %.0f", bad.step));
}

void job_read_results(struct job *job, const char *text, size_t size)
{
    if (!figure_reader_take_results(&job->vitals.reader, text, size))
        return;
    job->vitals.speaker = MIN(job->vitals.speaker, job->worker_count);
    job_add_sample(job);
}

Dt__Progress *job_own_progress(const struct job *job, struct pool *pool)
{
    const struct vitals *vitals = &job->vitals;
    const struct figures *figures = &vitals->reader.figures;
    if (vitals->speaker == SIZE_MAX)
        return NULL;
    Dt__Progress *progress = NEW_MESSAGE(pool, progress);
    progress->step = figures->step;
    progress->total_steps = figures->total;
    progress->loss = figures->loss;
    progress->has_loss = figures->has_loss;
    progress->validation_loss = figures->validation_loss;
    progress->has_validation_loss = figures->has_validation_loss;
    progress->steps_per_s = pace_rate(&vitals->pace);
    progress->rate = figures->rate;
    progress->rate_unit = pool_string(pool, figures->rate_unit);
    progress->attempt = job->member.report.started;
    for (size_t i = 0; i < vitals->reader.metric_count; i++) {
        Dt__Metric *metric = NEW_MESSAGE(pool, metric);
        metric->name = pool_string(pool, vitals->reader.metrics[i].name);
        metric->value = figures->values[i];
        POOL_APPEND(pool, progress->metrics, progress->n_metrics, metric);
    }
    return progress;
}

Dt__Progress *job_progress(const struct job *job, struct pool *pool)
{
    const Dt__Progress *heard = job->vitals.heard;
    Dt__Progress *own = job_own_progress(job, pool);
    bool is_of_now = heard && heard->attempt == job->member.report.started;
    bool says_more =
        is_of_now && own &&
        (job->position ? heard->has_loss || !own->has_loss : heard->has_loss && !own->has_loss);
    return own && !says_more ? own : heard ? message_copy(pool, heard) : NULL;
}

void job_hear_progress(struct job *job, size_t position, const Dt__Progress *progress)
{
    struct vitals *vitals = &job->vitals;
    if (!progress || progress->n_metrics > METRIC_LIMIT)
        return;
    bool says_more = progress->has_loss && !(vitals->heard && vitals->heard->has_loss);
    bool says_less = !progress->has_loss && vitals->heard && vitals->heard->has_loss;
    if (position != vitals->heard_from && vitals->heard_from != SIZE_MAX &&
        (position < vitals->heard_from ? says_less : !says_more))
        return;
    pool_free(&vitals->heard_pool);
    vitals->heard = message_copy(&vitals->heard_pool, progress);
    vitals->heard_from = position;
    if (position != SIZE_MAX && vitals->speaker == SIZE_MAX &&
        progress->attempt == job->member.report.started)
        job_note_figures(job, progress->step, progress->has_loss ? progress->loss : NAN, false);
}

void job_add_sample(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__Progress *progress = job_progress(job, &pool);
    uint32_t attempt = job->member.report.started;
    bool is_of_now = progress && progress->attempt == attempt;
    struct sample sample = {clock_wall_ms(), attempt, NAN, NAN, job->vitals.gpu_load, NAN, NAN, 0};
    if (is_of_now) {
        sample.step = progress->step;
        sample.loss = progress->loss;
        sample.validation_loss = progress_figure(progress, "val_loss");
        sample.score = progress_figure(progress, job->spec->score);
    }
    history_add(&job->vitals.history, sample);
    job->vitals.sample_at = clock_after(SAMPLE_GAP_MS);
}
