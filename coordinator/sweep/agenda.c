#include "coordinator/sweep/agenda.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/code/ignore.h"
#include "coordinator/results/fetch.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/folder.h"
#include "coordinator/sweep/rescore.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_send.h"
#include "lib/job/metric.h"

#define OF_KEY "script module workdir data env then nproc-per-node gpus-per-trial output name"
/* Not a log or a table that the last command's output was sent to, nor the list of trials. */
#define SOURCES "*.py\n*.sh\n*.yaml\n*.yml\n*.toml\n*.cu\n*.cpp\nMakefile\n!dtrain.yaml\n"

static void hash_words(crypto_generichash_state *hash, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        crypto_generichash_update(hash, (const uint8_t *)words->items[i],
                                  strlen(words->items[i]) + 1);
}

const char *agenda_key(struct pool *pool, const struct settings *settings)
{
    crypto_generichash_state hash;
    uint8_t digest[crypto_generichash_BYTES_MIN];
    crypto_generichash_init(&hash, NULL, 0, sizeof digest);
    EACH_SETTING (row) {
        struct strings words = setting_lasting_words(pool, row, settings);
        if (setting_is_among(row, OF_KEY))
            hash_words(&hash, &words);
    }
    char *here = settings->script || settings->workdir ? "" : path_absolute(pool, ".");
    hash_words(&hash, &(struct strings){&here, 1});
    hash_words(&hash, &settings->args);
    crypto_generichash_final(&hash, digest, sizeof digest);
    return text_hex(pool, digest, 8);
}

static char *score_name(struct pool *pool, const char *best)
{
    return best ? pool_copy(pool, best, strcspn(best, ":")) : "";
}

int agenda_read_best(struct pool *pool, struct settings *settings, struct dt_err *err)
{
    const char *best = settings->best, *name = score_name(pool, best);
    if (!best)
        return settings->stop_early ? dt_fail(err, DT_EUSAGE, "--best val_loss:min",
                                              "--stop-early needs to know what is better")
                                    : 0;
    if (!*name || name[env_name_length(name)] || strlen(name) > METRIC_NAME_LIMIT ||
        !text_is_among(best + strlen(name), (const char *[]){":min", ":max", NULL}))
        return dt_fail(err, DT_EUSAGE, "--best val_loss:min",
                       "--best takes NAME:min or NAME:max, not '%.80s'", best);
    bool is_read_anyway = text_is_among(name, (const char *[]){"step", "loss", "val_loss", NULL});
    if (is_read_anyway || env_get(&settings->metrics, name))
        return 0;
    struct strings metrics = {0};
    strings_add_all(pool, &metrics, settings->metrics.items, settings->metrics.count);
    struct strings words = {0}; /* val_accuracy is also "val accuracy" and "val/accuracy" */
    for (char *rest = pool_string(pool, name), *word; (word = text_split(&rest, '_'));)
        strings_add(pool, &words, word);
    strings_add(pool, &metrics,
                pool_printf(pool, "%s=\\b%s[\"' :=]+([-+]?[0-9.]+([eE][-+]?[0-9]+)?)", name,
                            strings_join(pool, &words, "[_ /]")));
    SETTINGS_GIVE(settings, metrics, metrics);
    return 0;
}

static int hash_code(struct pool *pool, const struct bundle *bundle, ProtobufCBinaryData *digest,
                     struct dt_err *err)
{
    struct ignore_rules sources = {0};
    crypto_generichash_state hash;
    ignore_add(pool, &sources, "", SOURCES);
    *digest =
        (ProtobufCBinaryData){crypto_generichash_BYTES, pool_alloc(pool, crypto_generichash_BYTES)};
    crypto_generichash_init(&hash, NULL, 0, digest->len);
    for (size_t i = 0; i < bundle->files.count; i++) {
        const Dt__File *file = bundle->files.files[i];
        ProtobufCBinaryData contents = {0};
        if (file->kind != DT__FILE_KIND__FILE_REGULAR ||
            ignore_judge(&sources, file->path, false) != IGNORED)
            continue;
        if (file_hash(pool, bundle->folder_fd, file->path, &(struct life_sign){0}, &contents, err) <
            0)
            return -1;
        if (contents.len)
            crypto_generichash_update(&hash, contents.data, contents.len);
    }
    return crypto_generichash_final(&hash, digest->data, digest->len);
}

struct known {
    const char *identity;
    uint32_t number;
    bool is_chosen;
};

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static int compare_known(const void *left, const void *right)
{
    const struct known *a = left, *b = right;
    int order = strcmp(a->identity, b->identity);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* The same parameters in any order are the same trial. */
static const char *identify(struct pool *pool, struct strings params)
{
    struct strings sorted = {0};
    for (size_t i = 0; i < params.count; i++)
        strings_add(pool, &sorted, text_shell_quote(pool, params.items[i]));
    if (sorted.count)
        qsort(sorted.items, sorted.count, sizeof(char *), compare_texts);
    return strings_join(pool, &sorted, " ");
}

/* A row that is listed twice is two trials. Returns 0 for one that the book has not. */
static uint32_t claim_known(struct known *known, size_t count, const char *identity)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = strcmp(known[middle].identity, identity);
        if (order < 0 || (order == 0 && known[middle].is_chosen))
            low = middle + 1;
        else
            high = middle;
    }
    if (low == count || !text_equal(known[low].identity, identity))
        return 0;
    known[low].is_chosen = true;
    return known[low].number;
}

static int compare_numbers(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void choose_trials(struct pool *pool, Dt__StoredSweep *book, struct rows rows)
{
    size_t count = book->n_trials;
    struct known *known = POOL_NEW(pool, struct known, count + 1);
    Dt__Trial **all = POOL_NEW(pool, Dt__Trial *, count + rows.count);
    for (size_t i = 0; i < count; i++) {
        all[i] = book->trials[i];
        known[i] =
            (struct known){identify(pool, (struct strings){all[i]->params, all[i]->n_params}),
                           all[i]->number, false};
    }
    qsort(known, count, sizeof *known, compare_known);
    book->trials = all;
    book->chosen = POOL_NEW(pool, uint32_t, rows.count);
    book->n_chosen = rows.count;
    for (size_t i = 0; i < rows.count; i++) {
        if ((book->chosen[i] = claim_known(known, count, identify(pool, rows.items[i]))))
            continue;
        Dt__Trial *trial = all[book->n_trials++] = NEW_MESSAGE(pool, trial);
        trial->number = book->chosen[i] = (uint32_t)book->n_trials;
        trial->params = rows.items[i].items;
        trial->n_params = rows.items[i].count;
    }
    qsort(book->chosen, book->n_chosen, sizeof *book->chosen, compare_numbers);
}

/* Results that have been deleted, or moved aside for another sweep's, are no results. */
static bool is_finished(const struct agenda *agenda, uint32_t number)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__TrialState state = book_load_trial(&pool, agenda->key, number)->state;
    return !agenda->has_new_folder && trial_is_done(state) &&
           (state == DT__TRIAL_STATE__TRIAL_STATE_ELSEWHERE ||
            file_exists(path_join(&pool, agenda->book->folder, trial_name(&pool, number))));
}

static Dt__Sweep *list_unfinished(struct pool *pool, const struct agenda *agenda)
{
    const Dt__StoredSweep *book = agenda->book;
    Dt__Sweep *sweep = NEW_MESSAGE(pool, sweep);
    sweep->key = (char *)agenda->key;
    for (size_t i = 0; i < book->n_chosen; i++)
        if (!is_finished(agenda, book->chosen[i]))
            POOL_APPEND(pool, sweep->trials, sweep->n_trials,
                        (Dt__Trial *)book_find_trial(book, book->chosen[i]));
    return sweep;
}

static Dt__Sweep *take_stock(struct pool *pool, struct agenda *agenda, Dt__StoredSweep *book)
{
    agenda->book = book;
    if (agenda->rows.count)
        choose_trials(pool, book, agenda->rows);
    return list_unfinished(pool, agenda);
}

int agenda_make(struct pool *pool, struct agenda *agenda, const struct settings *settings,
                const struct bundle *bundle, Dt__JobSpec *spec, struct dt_err *err)
{
    ProtobufCBinaryData code;
    Dt__StoredSweep *book =
        agenda->is_fresh ? NEW_MESSAGE(pool, stored_sweep) : book_load(pool, agenda->key, err);
    if (!book || hash_code(pool, bundle, &code, err) < 0)
        return -1;
    if (!*book->folder || !sweep_folder_is_own(book->folder, agenda->key))
        agenda->has_new_folder = true;
    bool has_new_code =
        book->code_hash.len == code.len && memcmp(book->code_hash.data, code.data, code.len) != 0;
    Dt__Sweep *sweep = take_stock(pool, agenda, book);
    size_t finished = book->n_chosen - sweep->n_trials;
    if (has_new_code && !sweep->n_trials && agenda->rows.count) {
        say("this sweep was finished, but the code has changed since, so all of it runs again");
        agenda->is_fresh = agenda->has_new_folder = true;
        sweep = take_stock(pool, agenda, book = NEW_MESSAGE(pool, stored_sweep));
    } else if (has_new_code && finished) {
        say_warning("the code has changed since %zu of the trials ran; --fresh runs those again",
                    finished);
    }
    if (!*book->folder)
        book->folder = path_absolute(
            pool, settings->output ? settings->output : path_join(pool, RESULTS_FOLDER, spec->id));
    if (sweep_folder_check_free(book->folder, agenda->key, err) < 0)
        return -1;
    book->code_hash = code;
    book->score = spec->score = score_name(pool, settings->best);
    book->maximizes = sweep->maximizes = settings->best && text_ends_with(settings->best, ":max");
    sweep->gpus_per_trial = (uint32_t)settings->gpus_per_trial;
    sweep->stops_early = settings->stop_early;
    spec->sweep = sweep;
    if (sweep->n_trials == book->n_chosen)
        say("%zu trial%s", book->n_chosen, text_plural(book->n_chosen));
    else
        say("%zu of %zu trials are finished, and %zu left to run", book->n_chosen - sweep->n_trials,
            book->n_chosen, sweep->n_trials);
    return 0;
}

int agenda_commit(const struct agenda *agenda, const Dt__JobSpec *spec, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (agenda->is_fresh && path_remove(book_folder(&pool, agenda->key), err) < 0)
        return -1;
    if (agenda->has_new_folder && sweep_folder_begin(agenda->book->folder, agenda->key, err) < 0)
        return -1;
    for (size_t i = 0; i < spec->sweep->n_trials; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        uint32_t number = spec->sweep->trials[i]->number;
        Dt__StoredTrial *trial = book_load_trial(&scratch, agenda->key, number);
        bool starts_over =
            trial_is_done(trial->state) || trial->state == DT__TRIAL_STATE__TRIAL_STATE_FAILED;
        if (starts_over && path_remove(book_trial_path(&scratch, agenda->key, number, ""), err) < 0)
            return -1;
        trial->state = DT__TRIAL_STATE__TRIAL_STATE_QUEUED;
        if (!starts_over && trial->n_turns && book_save_trial(agenda->key, number, trial, err) < 0)
            return -1;
    }
    const Dt__StoredSweep *book = agenda->book;
    for (size_t i = 0; i < book->n_chosen; i++)
        if (trial_rescore(agenda->key, book->chosen[i], book->score,
                          &(struct strings){spec->metrics, spec->n_metrics}, err) < 0)
            return -1;
    if (spec->sweep->n_trials)
        agenda->book->run_id = spec->policy->run_id;
    return book_save(agenda->key, agenda->book, err);
}
