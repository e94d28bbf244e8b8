/* What the hooks in a worker's Python tell their agent. */
#include "agent/job/internal.h"

#include <math.h>

#include "agent/worker/process_set.h"
#include "common/text.h"
#include "storage/json.h"

/* NaN unless it is a number that could be an amount. */
static double amount(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    return number >= 0 && number < 1e18 ? number : NAN;
}

static Dt__Rounds read_rounds(const json_t *told)
{
    Dt__Rounds rounds = DT__ROUNDS__INIT;
    rounds.round = (uint64_t)fmax(amount(told, "round"), 0);
    rounds.length = (uint64_t)fmax(amount(told, "length"), 0);
    rounds.drift = amount(told, "drift");
    rounds.waited_s = fmax(amount(told, "waited_s"), 0);
    rounds.trained_s = fmax(amount(told, "trained_s"), 0);
    rounds.sent_bytes = fmax(amount(told, "sent_bytes"), 0);
    rounds.ddp_bytes = fmax(amount(told, "ddp_bytes"), 0);
    return rounds;
}

bool job_hear_worker(void *context, const struct buf *text)
{
    struct job *job = context;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_release) json_t *news = json_from(text);
    const json_t *rounds = json_object_get(news, "rounds");
    const json_t *timing = json_object_get(news, "timing");
    const char *refusal = json_field(news, "refusal"), *alert = json_field(news, "alert");
    HOLD(&job->lock);
    if (job->closed || job->task != TASK_ATTEMPT)
        return true;
    struct low_traffic *low_traffic = &job->vitals.low_traffic;
    low_traffic->is_live |= json_is_true(json_object_get(news, "is_live"));
    low_traffic->has_model |= json_is_true(json_object_get(news, "has_model"));
    if (rounds)
        job_hear_rounds(job, read_rounds(rounds));
    if (timing)
        job_hear_timing(job, amount(timing, "steps"), amount(timing, "step_s"),
                        amount(timing, "wait_s"));
    if (*alert)
        job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "%s", text_printable(&pool, alert));
    if (*refusal)
        job_refuse_low_traffic(job, text_printable(&pool, refusal));
    return job->task_grace != KEEP_GOING;
}
