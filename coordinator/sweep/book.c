#include "coordinator/sweep/book.h"

#include "common/text.h"
#include "coordinator/base/home.h"

#define SWEEP_FILE "sweep"
#define TRIAL_FILE "record"

char *book_folder(struct pool *pool, const char *key)
{
    return home_path(pool, "sweeps/%s", key);
}

char *book_trial_path(struct pool *pool, const char *key, uint32_t number, const char *name)
{
    return pool_printf(pool, "%s/%u%s%s", book_folder(pool, key), number, *name ? "/" : "", name);
}

char *book_log_path(struct pool *pool, const char *key, uint32_t number, size_t turn)
{
    return book_trial_path(pool, key, number, pool_printf(pool, "log-%zu.v2", turn));
}

Dt__StoredSweep *book_load(struct pool *pool, const char *key, struct dt_err *err)
{
    Dt__StoredSweep *book = message_load(pool, &dt__stored_sweep__descriptor,
                                         path_join(pool, book_folder(pool, key), SWEEP_FILE), err);
    return book || err->code != DT_ENOTFOUND ? book : NEW_MESSAGE(pool, stored_sweep);
}

int book_save(const char *key, Dt__StoredSweep *book, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *folder = book_folder(&pool, key);
    return folder_make(folder, 0700, err) < 0
               ? -1
               : message_save(path_join(&pool, folder, SWEEP_FILE), book, SURVIVES_POWER_LOSS, err);
}

const Dt__Trial *book_find_trial(const Dt__StoredSweep *book, uint32_t number)
{
    Dt__Sweep all = DT__SWEEP__INIT;
    all.trials = book->trials;
    all.n_trials = book->n_trials;
    return sweep_find_trial(&all, number);
}

Dt__StoredTrial *book_load_trial(struct pool *pool, const char *key, uint32_t number)
{
    Dt__StoredTrial *trial =
        message_load(pool, &dt__stored_trial__descriptor,
                     book_trial_path(pool, key, number, TRIAL_FILE), &(struct dt_err){0});
    return trial ? trial : NEW_MESSAGE(pool, stored_trial);
}

int book_save_trial(const char *key, uint32_t number, Dt__StoredTrial *trial, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (folder_make(book_trial_path(&pool, key, number, ""), 0700, err) < 0)
        return -1;
    return message_save(book_trial_path(&pool, key, number, TRIAL_FILE), trial, SURVIVES_CRASH,
                        err);
}

const char *trial_state_name(Dt__TrialState state)
{
    static const char *const names[] = {"queued",        "running", "succeeded", "failed",
                                        "stopped-early", "stopped", "elsewhere"};
    return (size_t)state < COUNT_OF(names) ? names[state] : "unknown";
}

bool trial_is_done(Dt__TrialState state)
{
    return state == DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED ||
           state == DT__TRIAL_STATE__TRIAL_STATE_STOPPED_EARLY ||
           state == DT__TRIAL_STATE__TRIAL_STATE_ELSEWHERE;
}

double trial_dollars(const Dt__StoredTrial *trial)
{
    double dollars = 0;
    for (size_t i = 0; i < trial->n_turns; i++)
        dollars += trial->turns[i]->dollars;
    return dollars;
}
