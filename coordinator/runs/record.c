#include "coordinator/runs/record.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/code/changes.h"
#include "coordinator/code/secrets.h"
#include "coordinator/ui/say.h"

#define RECORD "record"
#define KEPT_GROUPS                                                                                \
    (JOB_SETTINGS | LAUNCH_SETTINGS | OFFER_SETTINGS | PLACEMENT_SETTINGS | SWEEP_SETTINGS)
/* They are of one invocation, or hold a secret. */
#define NEVER_KEPT "notify detach quiet try name resume resume-from fresh force-setup"

enum {
    SHORTEST_PREFIX = 3
};

char *record_path(struct pool *pool, const char *id, const char *name)
{
    return home_path(pool, "runs/%s%s%s", id, *name ? "/" : "", name);
}

int record_check_name(const char *name, struct dt_err *err)
{
    if (!name || text_is_name(name, RUN_NAME_LIMIT))
        return 0;
    return dt_fail(err, DT_EUSAGE, NULL,
                   "'%.80s' cannot name a run: use up to %d letters, digits, '-', '_' and '.'",
                   name, RUN_NAME_LIMIT);
}

Dt__StoredRun *record_new(struct pool *pool, const char *id)
{
    Dt__StoredRun *record = NEW_MESSAGE(pool, stored_run);
    record->id = pool_string(pool, id);
    record->started_ms = clock_wall_ms();
    return record;
}

int record_settings(struct pool *pool, const Dt__StoredRun *record, struct settings *settings,
                    struct dt_err *err)
{
    const struct option_spec *tables[] = {
        settings_as_flags(pool, "launch", (struct settings_taken){.groups = KEPT_GROUPS}), NULL};
    struct strings flags = {0};
    *settings = settings_defaults(pool, "launch");
    strings_add_all(pool, &flags, record->flags, record->n_flags);
    strings_add_all(pool, &settings->names, record->names, record->n_names);
    strings_add_all(pool, &settings->args, record->args, record->n_args);
    settings->given.args = true;
    if (flags.count &&
        options_parse(pool, tables, flags.items, settings, &(struct operands){0}, err) < 0)
        return dt_wrap(err, "the settings of run %s", record->id);
    return 0;
}

static struct strings list_flags(struct pool *pool, const Dt__StoredRun *record,
                                 const struct settings *settings)
{
    struct settings earlier;
    struct strings flags = {0};
    bool is_amended =
        record->n_flags && record_settings(pool, record, &earlier, &(struct dt_err){0}) == 0;
    EACH_SETTING (row) {
        if (!(row->groups & KEPT_GROUPS) || setting_is_among(row, NEVER_KEPT))
            continue;
        bool stays = is_amended && !(row->groups & JOB_SETTINGS);
        struct strings words = setting_lasting_words(pool, row, stays ? &earlier : settings);
        strings_add_all(pool, &flags, words.items, words.count);
    }
    return flags;
}

void record_describe(struct pool *pool, Dt__StoredRun *record, const struct settings *settings,
                     const Dt__JobSpec *spec, const struct bundle *bundle)
{
    if (!record->n_flags) {
        record->name = settings->name ? (char *)settings->name : "";
        record->names = settings->names.items;
        record->n_names = settings->names.count;
    }
    struct strings flags = list_flags(pool, record, settings), command = {0};
    struct strings masked = {spec->masked, spec->n_masked};
    if (spec->is_module)
        strings_add(pool, &command, "-m");
    if (*spec->script)
        strings_add(pool, &command, spec->script);
    strings_add_all(pool, &command, spec->args, spec->n_args);
    struct strings shown = secrets_hide_in_words(pool, &flags, &masked);
    record->job_id = spec->id;
    record->flags = flags.items;
    record->n_flags = flags.count;
    record->shown_flags = shown.items;
    record->n_shown_flags = shown.count;
    record->args = spec->args;
    record->n_args = spec->n_args;
    record->command = secrets_hide_in_command(pool, &command, &masked);
    record->install = *spec->install ? spec->setup : "";
    record->script = (char *)bundle->script;
    record->is_whole_project = bundle->is_whole_project;
    record->owner = spec->checkpoints ? spec->checkpoints->owner : "";
    record->budget = spec->policy ? spec->policy->budget : 0;
    if (bundle->is_a_copy)
        return;
    AUTO(buf_free) struct buf diff = {0};
    struct dt_err err;
    const char *commit = code_find_changes(pool, bundle, &masked, &diff);
    record->code_folder = (char *)bundle->folder;
    record->commit = commit ? (char *)commit : "";
    record->has_changes = diff.len > 0;
    if (folder_make(record_path(pool, record->id, ""), 0700, &err) < 0 ||
        file_replace(record_path(pool, record->id, RECORD_DIFF), buf_text(&diff), diff.len, 0600,
                     SURVIVES_CRASH, &err) < 0)
        say_warning("the code's changes cannot be kept: %s", err.msg);
}

void record_carry_on(struct pool *pool, Dt__StoredRun *record, const Dt__StoredRun *earlier)
{
    record->resumes = earlier->id;
    record->code_folder = earlier->code_folder;
    record->commit = earlier->commit;
    record->has_changes =
        earlier->has_changes &&
        folder_make(record_path(pool, record->id, ""), 0700, &(struct dt_err){0}) == 0 &&
        link(record_path(pool, earlier->id, RECORD_DIFF),
             record_path(pool, record->id, RECORD_DIFF)) == 0;
}

void record_save(Dt__StoredRun *record)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    if (folder_make(record_path(&pool, record->id, ""), 0700, &err) < 0 ||
        message_save(record_path(&pool, record->id, RECORD), record, SURVIVES_CRASH, &err) < 0)
        say_warning("`dtrain runs` will not know this run: %s", err.msg);
}

static Dt__StoredRun *load(struct pool *pool, const char *id, struct dt_err *err)
{
    return message_load(pool, &dt__stored_run__descriptor, record_path(pool, id, RECORD), err);
}

Dt__StoredRun *record_load(struct pool *pool, const char *id)
{
    return text_is_name(id, 64) ? load(pool, id, &(struct dt_err){0}) : NULL;
}

static int compare_starts(const void *left, const void *right)
{
    int64_t a = (*(Dt__StoredRun *const *)left)->started_ms;
    int64_t b = (*(Dt__StoredRun *const *)right)->started_ms;
    return (a > b) - (a < b);
}

struct run_records records_list(struct pool *pool)
{
    struct run_records records = {0};
    struct strings ids = {0};
    struct dt_err err;
    if (folder_list(pool, AT_FDCWD, home_path(pool, "runs"), &ids, &err) < 0)
        say_warning("%s", err.msg);
    for (size_t i = 0; i < ids.count; i++) {
        Dt__StoredRun *record = load(pool, ids.items[i], &err);
        if (record)
            POOL_APPEND(pool, records.items, records.count, record);
        else if (err.code != DT_ENOTFOUND)
            say_warning("run %s is left out: %s", ids.items[i], err.msg);
    }
    if (records.count)
        qsort(records.items, records.count, sizeof(Dt__StoredRun *), compare_starts);
    return records;
}

Dt__StoredRun *record_find(struct pool *pool, const char *word, enum run_naming naming,
                           struct dt_err *err)
{
    struct run_records all = records_list(pool);
    struct nearest nearest = {.typed = word};
    Dt__StoredRun *begun = NULL;
    size_t begun_count = 0;
    for (size_t i = all.count; *word && i-- > 0;) {
        Dt__StoredRun *record = all.items[i];
        if (text_is_among(word, (const char *[]){record->id, record->job_id, record->name, NULL}))
            return record;
        if (naming == NAMED_IN_PART && strlen(word) >= SHORTEST_PREFIX &&
            text_after(record->id, word)) {
            begun = record;
            begun_count++;
        }
        nearest_offer(&nearest, *record->name ? record->name : record->id);
    }
    if (begun_count == 1)
        return begun;
    if (begun_count)
        dt_err_set(err, DT_EUSAGE, "`dtrain runs`", "the ids of %zu runs begin with '%s'",
                   begun_count, word);
    else
        dt_err_set(err, DT_ENOTFOUND,
                   nearest.best && strlen(word) >= SHORTEST_PREFIX ? nearest.best : "`dtrain runs`",
                   "there is no run '%s'", word);
    return NULL;
}
