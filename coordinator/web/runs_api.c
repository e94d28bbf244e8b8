#include "coordinator/web/runs_api.h"

#include "common/text.h"
#include "coordinator/runs/curves.h"
#include "coordinator/runs/run.h"
#include "coordinator/status/runs.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/trials_json.h"

static const Dt__StoredRun *find_run(struct pool *pool, const char *run_id)
{
    return text_is_name(run_id, RUN_NAME_LIMIT) && *run_id != '.' ? record_load(pool, run_id)
                                                                  : NULL;
}

cJSON *runs_api_list(void)
{
    AUTO(pool_free) struct pool pool = {0};
    return runs_to_json(runs_recall(&pool));
}

cJSON *runs_api_trials(const char *run_id)
{
    AUTO(pool_free) struct pool pool = {0};
    return trials_of_run(find_run(&pool, run_id));
}

cJSON *runs_api_curves(const char *run_id, const char *trial)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(history_free) struct history curves = {0};
    const Dt__StoredRun *record = find_run(&pool, run_id);
    uint32_t number = 0;
    if (!record || (*trial && !(*record->sweep && trial_name_parse(trial, &number))))
        return NULL;
    struct run run = run_of_record(&pool, record);
    curves_load(number ? book_trial_path(&pool, record->sweep, number, BOOK_CURVES)
                       : run_path(&pool, &run, RUN_CURVES),
                &curves);
    cJSON *rows = cJSON_CreateArray();
    curves_add_json(rows, &curves);
    return rows;
}
