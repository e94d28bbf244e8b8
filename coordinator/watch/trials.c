/* A sweep's trials in the live view: the laptop's book, brought up to date by what the nodes say.
 */
#include "coordinator/watch/internal.h"

#include "common/text.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/trials_json.h"

enum {
    TRIALS_SHOWN = 500
};

/* One that another laptop began is added, with no parameters. */
static cJSON *find_trial(cJSON *trials, uint32_t number)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *name = trial_name(&pool, number);
    cJSON *trial;
    cJSON_ArrayForEach (trial, trials)
        if (text_equal(json_text(trial, "id", ""), name))
            return trial;
    Dt__Trial unknown = DT__TRIAL__INIT;
    unknown.number = number;
    trial = trial_to_json(&unknown, NEW_MESSAGE(&pool, stored_trial), NULL);
    cJSON_AddItemToArray(trials, trial);
    return trial;
}

/* A node keeps a trial for a moment after it has come home. */
static bool take_state(cJSON *trial, const char *state, uint32_t node)
{
    if (!text_is_among(json_text(trial, "state", ""), (const char *[]){"queued", "running", NULL}))
        return false;
    cJSON_ReplaceItemInObject(trial, "state", cJSON_CreateString(state));
    cJSON_ReplaceItemInObject(trial, "node", cJSON_CreateNumber(node));
    return true;
}

static void take_hand(cJSON *trials, const Dt__Hand *hand, uint32_t node)
{
    for (size_t i = 0; i < MIN(hand->n_ended, TRIALS_SHOWN); i++)
        take_state(find_trial(trials, hand->ended[i]), "unfetched", node);
    for (size_t i = 0; i < MIN(hand->n_running, TRIALS_SHOWN); i++) {
        const Dt__TrialReport *report = hand->running[i];
        cJSON *trial = find_trial(trials, report->number);
        if (take_state(trial, "running", node) && report->status && report->status->progress)
            trial_set_metrics(trial, report->status->progress);
    }
}

static void add_shown(cJSON *json, cJSON *trials)
{
    cJSON *counts = json_add_object(json, "trial_counts"), *trial;
    cJSON *shown = cJSON_AddArrayToObject(json, "trials");
    cJSON_ArrayForEach (trial, trials) {
        const char *state = json_text(trial, "state", "");
        cJSON *count = json_get(counts, state);
        if (count)
            cJSON_SetNumberValue(count, count->valuedouble + 1);
        else
            json_add_number(counts, state, 1);
    }
    int room = TRIALS_SHOWN;
    for (int running_first = 1; running_first >= 0; running_first--)
        cJSON_ArrayForEach (trial, trials)
            if (text_equal(json_text(trial, "state", ""), "running") == running_first && room-- > 0)
                cJSON_AddItemToArray(shown, cJSON_Duplicate(trial, true));
}

void trials_add_to_snapshot(const struct live_view *view, cJSON *json)
{
    AUTO(json_free)
    cJSON *trials = view->trials ? cJSON_Duplicate(view->trials, true) : cJSON_CreateArray();
    for (size_t i = 0; i < view->count; i++) {
        const struct node *node = &view->pollers[i]->node;
        const Dt__JobStatus *job = node->status && !node->failed ? node->status->job : NULL;
        if (job && job->hand && text_equal(job->id, view->job_id))
            take_hand(trials, job->hand, node->machine.index);
    }
    if (trials->child)
        add_shown(json, trials);
}
