#include "lib/job/history.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"

#define LONGEST_AGE_MS (MINUTES(60) * 24 * 3650)

static void thin_out(struct history *history)
{
    struct sample *samples = history->samples;
    history->count /= 2;
    for (size_t i = 1; i < history->count; i++)
        samples[i] = samples[2 * i + 1];
    history->spacing_ms =
        (samples[history->count - 1].time_ms - samples[0].time_ms) / (int64_t)history->count;
}

void history_add(struct history *history, struct sample sample)
{
    if (!history->samples)
        history->samples = xcalloc(HISTORY_LIMIT, sizeof *history->samples);
    const struct sample *end = history->samples + history->count;
    if (history->count)
        sample.time_ms = MAX(sample.time_ms, end[-1].time_ms); /* the clock may be set back */
    if (history->count >= 2 && end[-1].time_ms - end[-2].time_ms < history->spacing_ms &&
        end[-1].attempt == end[-2].attempt)
        history->count--;
    if (history->count == HISTORY_LIMIT)
        thin_out(history);
    history->samples[history->count++] = sample;
}

void history_free(struct history *history)
{
    free(history->samples);
    *history = (struct history){0};
}

Dt__History *history_to_wire(struct pool *pool, const struct history *history,
                             enum history_times times)
{
    Dt__History *wire = NEW_MESSAGE(pool, history);
    int64_t now = clock_wall_ms();
    wire->spacing_ms = history->spacing_ms;
    for (size_t i = 0; i < history->count; i++) {
        const struct sample *own = &history->samples[i];
        Dt__Sample *sample = NEW_MESSAGE(pool, sample);
        sample->time_ms = times == AS_AGES ? now - own->time_ms : own->time_ms;
        sample->attempt = own->attempt;
        sample->step = own->step;
        sample->loss = own->loss;
        sample->gpu_load = own->gpu_load;
        sample->validation_loss = own->validation_loss;
        sample->score = own->score;
        sample->dollars = own->dollars;
        sample->has_results = true;
        POOL_APPEND(pool, wire->samples, wire->n_samples, sample);
    }
    return wire;
}

void history_from_wire(struct history *history, const Dt__History *wire, enum history_times times)
{
    int64_t now = clock_wall_ms();
    history_free(history);
    for (size_t i = 0; i < MIN(wire->n_samples, HISTORY_LIMIT); i++) {
        const Dt__Sample *sample = wire->samples[i];
        int64_t time_ms = times == AS_AGES ? now - MIN(MAX(sample->time_ms, 0), LONGEST_AGE_MS)
                                           : MAX(sample->time_ms, 0);
        history_add(history,
                    (struct sample){time_ms, sample->attempt, sample->step, sample->loss,
                                    sample->gpu_load,
                                    sample->has_results ? sample->validation_loss : NAN,
                                    sample->has_results ? sample->score : NAN, sample->dollars});
    }
    history->spacing_ms = MIN(MAX(wire->spacing_ms, 0), LONGEST_AGE_MS / HISTORY_LIMIT);
}
