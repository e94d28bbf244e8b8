#include "coordinator/job/job_spec.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/code/credentials.h"
#include "coordinator/code/env_file.h"
#include "coordinator/code/project.h"
#include "coordinator/job/limits.h"
#include "coordinator/job/saves.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define VALUE_LIMIT (128 * KIB - 1) /* Linux's, for one argument or variable */
#define LARGE_CODE (100 * MIB)

enum {
    LARGEST_SHOWN = 5,
    NAME_IN_ID_LIMIT = 32,
    MOST_LEFT_OUT = 1000
};

/* An env file holds settings too, and masking "train" or "1000" would spoil the log. */
static bool is_plain_setting(struct pool *pool, const char *assignment)
{
    char *value = pool_string(pool, assignment);
    const char *name = text_split(&value, '=');
    double number;
    bool is_short_word =
        strlen(value) < 8 && (parse_decimal(value, &number) || text_is_name(value, 8));
    return !strcasecmp(value, "true") || !strcasecmp(value, "false") ||
           !strcasecmp(value, "none") || (is_short_word && !name_suggests_secret(name));
}

static int read_secrets(struct pool *pool, const struct settings *settings, struct strings *secrets,
                        struct strings *masked, struct dt_err *err)
{
    for (size_t i = 0; i < settings->env_files.count; i++)
        if (env_file_read(pool, settings->env_files.items[i], secrets, err) < 0)
            return -1;
    for (size_t i = 0; i < secrets->count; i++) {
        const char *value = strchr(secrets->items[i], '=') + 1;
        if (strlen(value) >= SHORTEST_MASKED && !is_plain_setting(pool, secrets->items[i]))
            strings_add(pool, masked, value);
    }
    for (size_t i = 0; i < settings->secrets.count; i++) {
        const char *name = settings->secrets.items[i], *value = getenv(name);
        if (!*name || name[env_name_length(name)])
            return dt_fail(err, DT_EUSAGE, "export NAME=..., then --secret NAME",
                           "--secret takes a variable's name, and never its value");
        if (!value)
            return dt_fail(err, DT_EUSAGE, "export it first", "--secret: %s is not set", name);
        env_set(pool, secrets, name, "%s", value);
        if (strlen(value) >= SHORTEST_MASKED)
            strings_add(pool, masked, value);
        else
            say_warning("%s is too short to be masked in logs", name);
    }
    return 0;
}

static int read_variables(struct pool *pool, const struct settings *settings, Dt__JobSpec *spec,
                          struct dt_err *err)
{
    struct strings secrets = {0}, masked = {0}, kept = {0};
    for (size_t i = 0; i < settings->env.count; i++) {
        const char *assignment = settings->env.items[i];
        size_t length = env_name_length(assignment);
        if (length == 0 || assignment[length] != '=')
            return dt_fail(
                err, DT_EUSAGE, NULL,
                "--env takes NAME=VALUE, with only letters, digits and '_' in the name, not '%.*s'",
                (int)strcspn(assignment, "="), assignment);
    }
    if (read_secrets(pool, settings, &secrets, &masked, err) < 0)
        return -1;
    for (size_t i = 0; i < secrets.count; i++) {
        const char *name = pool_copy(pool, secrets.items[i], env_name_length(secrets.items[i]));
        if (strlen(secrets.items[i]) > VALUE_LIMIT)
            return dt_fail(err, DT_ELIMIT, "send it as a file", "%s is longer than 128 KiB", name);
        if (!env_get(&settings->env, name)) /* the command line overrules a file */
            strings_add(pool, &kept, secrets.items[i]);
    }
    spec->env = settings->env.items;
    spec->n_env = settings->env.count;
    spec->secrets = kept.items;
    spec->n_secrets = kept.count;
    spec->masked = masked.items;
    spec->n_masked = masked.count;
    return 0;
}

/* "train" for train.py, whether that is the script or a word of the command. */
static char *job_name(struct pool *pool, const char *script, const struct strings *command)
{
    if (!*script)
        script = command_script(command->items, command->count);
    const char *base = path_base(script), *dot = strrchr(base, '.');
    size_t length = dot ? (size_t)(dot - base) : strlen(base);
    return length ? pool_copy(pool, base, MIN(length, 200)) : "job";
}

char *job_spec_new_id(struct pool *pool, const char *name)
{
    char *plain = pool_copy(pool, name, strnlen(name, NAME_IN_ID_LIMIT)), date[32];
    for (char *at = plain; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = at == plain ? 'x' : '_';
    time_t now = time(NULL);
    struct tm local;
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    return pool_printf(pool, "%s-%s-%s", plain, date, text_random_hex(pool, 2));
}

int job_check_has_command(const struct settings *settings, struct dt_err *err)
{
    if (settings->script && settings->module)
        return dt_fail(err, DT_EUSAGE, NULL, "give only one of --script and -m");
    if (settings->script || settings->module || settings->args.count)
        return 0;
    for (size_t i = 0; i < settings->names.count; i++)
        if (file_exists(settings->names.items[i]))
            return dt_fail(err, DT_EUSAGE, "-- before it, as in `dtrain launch -- bash run.sh`",
                           "there is nothing to run, unless '%.80s' is part of a command",
                           settings->names.items[i]);
    return dt_fail(err, DT_EUSAGE, "--script train.py, or -- COMMAND", "there is nothing to run");
}

/* All of the command line that may name a file of the code. */
static const char *words_with_paths(struct pool *pool, const struct settings *settings)
{
    struct strings words = {0};
    strings_add_all(pool, &words, settings->args.items, settings->args.count);
    strings_add_all(pool, &words, settings->env.items, settings->env.count);
    STRINGS_ADD(pool, &words, settings->setup ? settings->setup : "",
                settings->resume_args ? settings->resume_args : "");
    return strings_join(pool, &words, "\n");
}

void job_spec_list_left_out(struct pool *pool, const struct bundle *bundle, Dt__JobSpec *spec)
{
    const char *here = path_real(pool, ".");
    for (size_t i = 0; i < bundle->omission_count && spec->n_left_out < MOST_LEFT_OUT; i++) {
        const struct omission *omission = &bundle->omissions[i];
        if (!omission->why || strstr(omission->why, "--data") ||
            strstr(omission->why, "--checkpoint-dir"))
            continue;
        Dt__LeftOut *file = NEW_MESSAGE(pool, left_out);
        file->path = file->source = (char *)omission->path;
        file->why = (char *)omission->why;
        file->is_secret = omission->is_secret;
        if (!here || !text_equal(here, bundle->folder))
            file->source = path_join(pool, bundle->folder, omission->path);
        POOL_APPEND(pool, spec->left_out, spec->n_left_out, file);
    }
}

static void name_script(struct pool *pool, const struct settings *settings,
                        const struct bundle *bundle, Dt__JobSpec *spec)
{
    const char *module = settings->module, *last_dot = module ? strrchr(module, '.') : NULL;
    spec->is_module = module != NULL;
    spec->script = (char *)(module ? module : bundle->script);
    spec->name = job_name(pool, last_dot ? last_dot + 1 : spec->script, &settings->args);
    if (bundle->is_whole_project)
        POOL_APPEND(pool, spec->python_folders, spec->n_python_folders, ".");
    if ((module || bundle->is_whole_project) && file_list_find(&bundle->files, "src"))
        POOL_APPEND(pool, spec->python_folders, spec->n_python_folders, "src");
}

int job_spec_choose_setup(struct pool *pool, const struct settings *settings,
                          const struct bundle *bundle, Dt__JobSpec *spec, struct dt_err *err)
{
    const char *file = settings->given.setup ? NULL : project_requirements(pool, bundle);
    if (!file || !spec->is_rented || env_get(&settings->env, "PYTHON_EXEC"))
        return 0;
    spec->install = (char *)file;
    spec->setup = pool_printf(pool, "install %s", file);
    say("setup: installing what %s asks for, beside the image's packages; --setup '' turns that "
        "off",
        file);
    return bundle_setup_hash(pool, bundle, spec->setup, &spec->setup_hash, err);
}

static int gather_code(struct pool *pool, const struct settings *settings,
                       enum attendance attendance, Dt__JobSpec *spec, struct bundle *bundle,
                       struct dt_err *err)
{
    /* An image has its code where its Dockerfile put it. */
    const char *words = attendance == AGENTS_ALONE ? NULL : words_with_paths(pool, settings);
    bool is_chosen = bundle->folder;
    if ((!is_chosen &&
         bundle_gather(pool, settings->workdir, settings->script, words, bundle, err) < 0) ||
        (settings->module && project_check_module(pool, bundle, settings->module, err) < 0) ||
        (settings->setup &&
         bundle_setup_hash(pool, bundle, settings->setup, &spec->setup_hash, err) < 0))
        return -1;
    for (size_t i = 0; i < settings->env_files.count; i++)
        bundle_leave_out(pool, bundle, settings->env_files.items[i], "its variables go as secrets");
    return 0;
}

Dt__JobSpec *job_spec_draft(struct pool *pool, const struct settings *settings,
                            enum attendance attendance, struct bundle *bundle, struct dt_err *err)
{
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    if (job_check_has_command(settings, err) < 0 || read_variables(pool, settings, spec, err) < 0 ||
        job_spec_apply_settings(pool, spec, settings, err) < 0 ||
        gather_code(pool, settings, attendance, spec, bundle, err) < 0)
        return NULL;
    name_script(pool, settings, bundle, spec);
    spec->id = job_spec_new_id(pool, spec->name);
    spec->args = settings->args.items;
    spec->n_args = settings->args.count;
    spec->force_setup = settings->force_setup;
    spec->workers = (uint32_t)settings->nproc_per_node;
    spec->log_limit = (uint64_t)settings->log_limit;
    if (saves_apply_settings(pool, settings, attendance, spec, bundle, err) < 0)
        return NULL;
    limits_apply_settings(pool, settings, attendance, spec);
    return spec;
}

Dt__JobSpec *job_spec_for_check(struct pool *pool, const struct settings *settings,
                                struct dt_err *err)
{
    Dt__JobSpec *spec = NEW_MESSAGE(pool, job_spec);
    spec->node_timeout_ms = settings->node_timeout_ms;
    job_spec_set_mesh(spec, settings);
    return read_variables(pool, settings, spec, err) < 0 ? NULL : spec;
}

static int compare_sizes(const void *left, const void *right)
{
    uint64_t a = (*(Dt__File *const *)left)->size, b = (*(Dt__File *const *)right)->size;
    return (a < b) - (a > b);
}

int job_check_size(struct pool *pool, const struct settings *settings, struct cluster *cluster,
                   const struct bundle *bundle, struct dt_err *err)
{
    uint64_t bytes = file_list_bytes(&bundle->files);
    if ((double)bytes <= cluster->record.accepted_code_bytes + (double)LARGE_CODE)
        return 0;
    size_t count = bundle->files.count;
    Dt__File **by_size = pool_copy(pool, bundle->files.files, count * sizeof(Dt__File *));
    qsort(by_size, count, sizeof(Dt__File *), compare_sizes);
    say_warning("the code in %s is %s. Its largest files, which .dtrainignore can leave out:",
                bundle->folder, format_size(bytes).text);
    for (size_t i = 0; i < MIN(count, LARGEST_SHOWN); i++)
        say("  %9s  %s", format_size(by_size[i]->size).text, by_size[i]->path);
    if (!confirm(settings->yes, "Send it to every node?"))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was deployed");
    cluster->record.accepted_code_bytes = (double)bytes;
    return cluster->record.provider ? cluster_record_save(cluster->name, &cluster->record, err) : 0;
}
