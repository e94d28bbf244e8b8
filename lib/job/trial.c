#include "lib/job/trial.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"

#define NAME_PREFIX "trial-"
#define VARIABLE_PREFIX "DTRAIN_PARAM_"

char *trial_name(struct pool *pool, uint32_t number)
{
    return pool_printf(pool, NAME_PREFIX "%03u", number);
}

bool trial_name_parse(const char *text, uint32_t *number)
{
    const char *digits = text_after(text, NAME_PREFIX);
    int64_t value;
    if (!parse_count(digits ? digits : text, &value) || value < 1 || value > TRIAL_NUMBER_LIMIT)
        return false;
    *number = (uint32_t)value;
    return true;
}

char *trial_describe(struct pool *pool, const Dt__Trial *trial)
{
    struct strings words = {0};
    for (size_t i = 0; i < trial->n_params; i++)
        strings_add(pool, &words, text_shell_quote(pool, trial->params[i]));
    return strings_join(pool, &words, " ");
}

bool sweep_is_sound(const Dt__JobSpec *spec)
{
    const Dt__Sweep *sweep = spec->sweep;
    for (size_t i = 0; i < sweep->n_trials; i++) {
        uint32_t number = sweep->trials[i]->number;
        if (number <= (i ? sweep->trials[i - 1]->number : 0) || number > TRIAL_NUMBER_LIMIT)
            return false;
    }
    return spec->checkpoints && text_is_name(sweep->key, 64) && sweep->n_trials &&
           sweep->n_trials <= TRIAL_LIMIT && sweep->gpus_per_trial;
}

static int compare_number(const void *number, const void *trial)
{
    uint32_t a = *(const uint32_t *)number, b = (*(Dt__Trial *const *)trial)->number;
    return (a > b) - (a < b);
}

size_t sweep_place_of(const Dt__Sweep *sweep, uint32_t number)
{
    Dt__Trial **found = sweep->n_trials ? bsearch(&number, sweep->trials, sweep->n_trials,
                                                  sizeof(Dt__Trial *), compare_number)
                                        : NULL;
    return found ? (size_t)(found - sweep->trials) : NO_SUCH_TRIAL;
}

const Dt__Trial *sweep_find_trial(const Dt__Sweep *sweep, uint32_t number)
{
    size_t place = sweep_place_of(sweep, number);
    return place == NO_SUCH_TRIAL ? NULL : sweep->trials[place];
}

size_t parameter_name_length(const char *text)
{
    size_t length = env_name_length(text);
    while (length &&
           (isalnum((unsigned char)text[length]) || (text[length] && strchr("_.-", text[length]))))
        length++;
    return length;
}

/* The name of the placeholder that begins here, or NULL. */
static const char *placeholder_at(struct pool *pool, const char *text, const char *at)
{
    size_t length = *at == '{' ? parameter_name_length(at + 1) : 0;
    bool is_the_shells = at > text && at[-1] == '$';
    return length && at[1 + length] == '}' && !is_the_shells ? pool_copy(pool, at + 1, length)
                                                             : NULL;
}

void placeholders_find(struct pool *pool, const char *text, struct strings *names)
{
    for (const char *at = text; *at; at++) {
        const char *name = placeholder_at(pool, text, at);
        if (name && !strings_contain(names, name))
            strings_add(pool, names, name);
    }
}

static const char *value_of(struct pool *pool, const Dt__Trial *trial, const char *name)
{
    const char *value = env_get(&(struct strings){trial->params, trial->n_params}, name);
    return !value && text_equal(name, TRIAL_PLACEHOLDER) ? trial_name(pool, trial->number) : value;
}

static char *variable_of(struct pool *pool, const char *name)
{
    char *variable = pool_printf(pool, VARIABLE_PREFIX "%s", name);
    for (char *at = variable; (at = strpbrk(at, ".-"));)
        *at = '_';
    return variable;
}

static char *fill_in_text(struct pool *pool, const Dt__Trial *trial, const char *text)
{
    AUTO(buf_free) struct buf out = {0};
    for (const char *at = text; *at; at++) {
        const char *name = placeholder_at(pool, text, at);
        const char *value = name ? value_of(pool, trial, name) : NULL;
        buf_add(&out, value ? value : at, value ? strlen(value) : 1);
        at += value ? strlen(name) + 1 : 0;
    }
    return pool_string(pool, buf_text(&out));
}

/* The shell is given a variable's name and never the value, so it cannot run any of it. The quotes
 * are followed only so that the value stays one word. */
static char *fill_in_script(struct pool *pool, const Dt__Trial *trial, const char *script)
{
    AUTO(buf_free) struct buf out = {0};
    char quote = 0;
    for (const char *at = script; *at; at++) {
        const char *name = placeholder_at(pool, script, at);
        if (name && value_of(pool, trial, name)) {
            const char *opening = quote == '"' ? "" : quote ? "'\"" : "\"";
            const char *closing = quote == '"' ? "" : quote ? "\"'" : "\"";
            bool is_given = env_get(&(struct strings){trial->params, trial->n_params}, name);
            buf_printf(&out, "%s${%s}%s", opening,
                       is_given ? variable_of(pool, name) : "DTRAIN_TRIAL", closing);
            at += strlen(name) + 1;
            continue;
        }
        if (*at == '\\' && quote != '\'' && at[1])
            buf_add(&out, at++, 1);
        else if (strchr("'\"", *at) && (!quote || quote == *at))
            quote = (char)(quote ? 0 : *at);
        buf_add(&out, at, 1);
    }
    return pool_string(pool, buf_text(&out));
}

/* As the last word of `bash -e -c SCRIPT` is. */
static bool is_shell_script(char *const *words, size_t index)
{
    static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", NULL};
    const char *flag = index ? words[index - 1] : "";
    if (*flag != '-' || flag[1] == '-' || !strchr(flag, 'c'))
        return false;
    while (index > 1 && *words[index - 1] == '-')
        index--;
    return text_is_among(path_base(words[index - 1]), shells);
}

static char **fill_in_words(struct pool *pool, const Dt__Trial *trial, char *const *words,
                            size_t count)
{
    struct strings filled = {0};
    for (size_t i = 0; i < count; i++)
        strings_add(
            pool, &filled,
            (is_shell_script(words, i) ? fill_in_script : fill_in_text)(pool, trial, words[i]));
    return filled.items;
}

void trial_fill_in(struct pool *pool, const Dt__Trial *trial, Dt__JobSpec *spec)
{
    struct strings env = {0};
    for (size_t i = 0; i < spec->n_env; i++)
        strings_add(pool, &env, fill_in_text(pool, trial, spec->env[i]));
    env_set(pool, &env, "DTRAIN_TRIAL", "%s", trial_name(pool, trial->number));
    for (size_t i = 0; i < trial->n_params; i++) {
        char *value = pool_string(pool, trial->params[i]);
        const char *name = text_split(&value, '=');
        env_set(pool, &env, variable_of(pool, name), "%s", value ? value : "");
    }
    spec->env = env.items;
    spec->n_env = env.count;
    spec->args = fill_in_words(pool, trial, spec->args, spec->n_args);
    spec->results = fill_in_words(pool, trial, spec->results, spec->n_results);
    spec->then = fill_in_script(pool, trial, spec->then);
    if (!spec->checkpoints)
        return;
    Dt__CheckpointSettings *kept = spec->checkpoints = message_copy(pool, spec->checkpoints);
    kept->resume_args = fill_in_words(pool, trial, kept->resume_args, kept->n_resume_args);
}
