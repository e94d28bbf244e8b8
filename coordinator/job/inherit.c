#include "coordinator/job/inherit.h"

#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/job/edits.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/data_set.h"

enum {
    SHOWN_WIDTH = 60
};

struct heir {
    struct pool *pool;
    struct settings *settings;
    const Dt__JobSpec *spec; /* of the earlier job, as the next two */
    struct settings earlier;
    const char *code_folder; /* NULL if another laptop started it */
    struct strings taken;    /* in words */
};

static const char *variable_name(struct pool *pool, const char *assignment)
{
    return pool_copy(pool, assignment, env_name_length(assignment));
}

static void note(struct heir *heir, const char *word)
{
    struct pool *pool = heir->pool;
    strings_add(
        pool, &heir->taken,
        text_shorten(pool, text_printable(pool, text_shell_quote(pool, word)), SHOWN_WIDTH));
}

static void take_variables(struct heir *heir, const struct setting *row)
{
    struct pool *pool = heir->pool;
    const struct strings *earlier = setting_field(row, &heir->earlier);
    struct strings own = *(struct strings *)setting_field(row, heir->settings), all = {0};
    for (size_t i = 0; i < earlier->count; i++) {
        const char *name = variable_name(pool, earlier->items[i]);
        if (env_get(&own, name) || strings_contain(&heir->settings->secrets, name))
            continue;
        strings_add(pool, &all, earlier->items[i]);
        note(heir, pool_printf(pool, "--%s=%s", row->name, name));
    }
    strings_add_all(pool, &all, own.items, own.count);
    setting_copy(row, heir->settings, &heir->earlier);
    *(struct strings *)setting_field(row, heir->settings) = all;
}

static void take(struct heir *heir, const struct setting *row)
{
    struct strings words = {0};
    setting_copy(row, heir->settings, &heir->earlier);
    setting_add_words(heir->pool, row, heir->settings, &words);
    for (size_t i = 0; i < words.count; i++) {
        if (row->traits & USES_LAPTOP) /* the query of a signed address is a secret */
            words.items[i][strcspn(words.items[i], "?")] = '\0';
        note(heir, words.items[i]);
    }
}

static const char *script_name(const char *script, struct strings args)
{
    return path_base(script && *script ? script : command_script(args.items, args.count));
}

static bool names_what_to_run(const struct settings *settings)
{
    return settings->script || settings->module || words_are_a_command(&settings->args);
}

static bool is_outside(struct pool *pool, const char *script, const char *folder)
{
    const char *real_script = path_real(pool, script), *real_folder = path_real(pool, folder);
    return !real_script || !real_folder || !path_below(real_folder, real_script);
}

/* Settles where the code is, and withdraws the earlier job's word where it does not fit. */
static int choose_code(struct heir *heir, struct dt_err *err)
{
    struct settings *settings = heir->settings, *earlier = &heir->earlier;
    if (names_what_to_run(settings)) {
        earlier->given.script = earlier->given.module = false;
        if (settings->script && earlier->workdir &&
            is_outside(heir->pool, settings->script, earlier->workdir))
            earlier->given.workdir = false;
        return 0;
    }
    if (!heir->code_folder)
        return dt_fail(err, DT_EUSAGE, "--script FILE, or -- COMMAND",
                       "this laptop does not know where the code of job %.64s is", heir->spec->id);
    if (!earlier->script && !earlier->workdir) /* a command's code is the current folder */
        SETTINGS_GIVE(earlier, workdir, heir->code_folder);
    if (!earlier->script && !earlier->module && settings->given.args)
        return dt_fail(err, DT_EUSAGE, "the whole command after --",
                       "job %.64s ran a command, and no script that could take these arguments",
                       heir->spec->id);
    return 0;
}

static bool has_same_folders(const struct settings *one, const struct settings *other)
{
    AUTO(pool_free) struct pool pool = {0};
    return text_equal(strings_join(&pool, &one->checkpoint_dirs, "\n"),
                      strings_join(&pool, &other->checkpoint_dirs, "\n"));
}

static bool has_data_gone(struct pool *pool, const struct strings *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        const Dt__DataSet *set = data_set_parse(pool, sources->items[i], &(struct dt_err){0});
        if (set && !store_is_address(set->source) &&
            file_is_absent(path_with_home(pool, set->source)))
            return true;
    }
    return false;
}

/* A secret that the shell no longer has keeps its old value. */
static void drop_unset_secrets(struct heir *heir)
{
    struct strings old = {heir->spec->secrets, heir->spec->n_secrets}, kept = {0};
    const struct strings *names = &heir->settings->secrets;
    for (size_t i = 0; i < names->count; i++)
        if (getenv(names->items[i]) || !env_get(&old, names->items[i]))
            strings_add(heir->pool, &kept, names->items[i]);
    heir->settings->secrets = kept;
}

static void withdraw_misfits(struct heir *heir)
{
    const struct settings *settings = heir->settings;
    struct settings *earlier = &heir->earlier;
    /* A job goes on from what its store holds, so one that is not to go on cannot share it. */
    bool has_other_folders =
        settings->given.checkpoint_dirs && !has_same_folders(settings, earlier);
    if (settings->fresh || settings->resume_from || settings->independent || has_other_folders)
        earlier->given.checkpoint_store = false;
    /* Data that has left the laptop cannot be staged again, so the nodes go on with what they have.
     */
    if (settings->given.data || settings->given.train_data_gcs ||
        has_data_gone(heir->pool, &earlier->data))
        earlier->given.data = earlier->given.train_data_gcs = false;
    earlier->given.env_files = false; /* inherit_values() has their secrets */
}

static void take_all(struct heir *heir, bool is_same_script)
{
    bool goes_on = is_same_script || heir->settings->resume;
    EACH_SETTING (row) {
        bool fits = row->inherited == ALWAYS || (row->inherited == WITH_SCRIPT && goes_on);
        if (!fits || !setting_is_given(row, &heir->earlier))
            continue;
        if (row->traits & SETS_VARIABLES)
            take_variables(heir, row);
        else if (!setting_is_given(row, heir->settings))
            take(heir, row);
    }
}

static void take_args(struct heir *heir)
{
    struct strings args = {0};
    strings_add_all(heir->pool, &args, heir->spec->args, heir->spec->n_args);
    SETTINGS_GIVE(heir->settings, args, args);
    for (size_t i = 0; i < args.count; i++) {
        if (i == 0)
            note(heir, "--");
        note(heir, args.items[i]);
    }
}

static void warn_of_withheld(const struct heir *heir)
{
    const Dt__JobSettings *packed = heir->spec->settings;
    for (size_t i = 0; packed && !heir->code_folder && i < packed->n_withheld; i++) {
        const struct setting *row = setting_named(packed->withheld[i]);
        if (row && !setting_is_given(row, heir->settings) &&
            setting_is_among(row, "workdir checkpoint-store"))
            say_warning("job %.64s had a --%s, which only the laptop that started it knows",
                        heir->spec->id, row->name);
    }
}

/* All that the earlier job was given, as far as this laptop can know it. */
static int recall(struct heir *heir, const char *cluster, struct laptop_settings *remembered,
                  struct dt_err *err)
{
    if (settings_of_job(heir->pool, heir->spec, &heir->earlier, err) < 0 ||
        laptop_settings_load(heir->pool, cluster, heir->spec->id, remembered, err) < 0)
        return -1;
    heir->code_folder = remembered->code_folder;
    EACH_SETTING (row)
        if (setting_is_given(row, &remembered->own))
            setting_copy(row, &heir->earlier, &remembered->own);
    return 0;
}

int inherit_settings(struct pool *pool, const char *cluster, const Dt__JobSpec *earlier,
                     const struct sources *sources, struct settings *settings,
                     struct inherited *inherited, struct dt_err *err)
{
    struct heir heir = {pool, settings, .spec = earlier};
    if (recall(&heir, cluster, &inherited->remembered, err) < 0)
        return -1;
    struct sources edited = edits_since(pool, sources, &inherited->remembered.file, &heir.earlier);
    *settings = sources_merge(pool, &edited);
    inherited->from = earlier;
    inherited->has_new_limits = edits_change_limits(&edited, &heir.earlier);
    if (choose_code(&heir, err) < 0)
        return -1;
    drop_unset_secrets(&heir);
    bool runs_the_same = !names_what_to_run(settings);
    bool is_same_script =
        runs_the_same ||
        text_equal(
            script_name(settings->module ? settings->module : settings->script, settings->args),
            script_name(earlier->script, (struct strings){earlier->args, earlier->n_args}));
    /* A command's words are no arguments for a script, even for the one that it names. */
    bool args_fit = runs_the_same || (is_same_script && *earlier->script);
    withdraw_misfits(&heir);
    take_all(&heir, is_same_script);
    if (!settings->given.args && args_fit)
        take_args(&heir);
    if (heir.taken.count)
        say("as in job %.64s: %s", earlier->id, strings_join(pool, &heir.taken, " "));
    warn_of_withheld(&heir);
    return 0;
}
