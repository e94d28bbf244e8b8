#include "lib/settings/settings.h"

#include <string.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "lib/job/job_state.h"
#include "lib/job/trial.h"

const struct setting all_settings[] = {
#define SETTING(field, flag, kind, value_name, help, ...)                                          \
    {flag,                                                                                         \
     offsetof(struct settings, field),                                                             \
     offsetof(struct settings, given.field),                                                       \
     value_name,                                                                                   \
     help,                                                                                         \
     OPTION_##kind,                                                                                \
     .groups = __VA_ARGS__},
#include "lib/settings/table.def"
#undef SETTING
    {0},
};

static bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = words; at && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

const struct setting *setting_named(const char *name)
{
    EACH_SETTING (row)
        if (text_equal(row->name, name))
            return row;
    return NULL;
}

bool setting_is_among(const struct setting *row, const char *names)
{
    return has_word(names, row->name);
}

static bool *given_mark(const struct setting *row, const struct settings *settings)
{
    return (bool *)((const char *)settings + row->given_offset);
}

bool setting_is_given(const struct setting *row, const struct settings *settings)
{
    return *given_mark(row, settings);
}

void *setting_field(const struct setting *row, const struct settings *settings)
{
    return (void *)((const char *)settings + row->offset);
}

static size_t field_size(enum option_kind kind)
{
    if (option_is_list(kind))
        return sizeof(struct strings);
    if (kind == OPTION_TEXT || kind == OPTION_CHOICE)
        return sizeof(const char *);
    if (kind == OPTION_RANGE)
        return sizeof(struct count_range);
    return kind == OPTION_SWITCH ? sizeof(bool) : sizeof(int64_t); /* a double is as large */
}

bool setting_is_zero(const struct setting *row, const struct settings *settings)
{
    static const struct settings zero;
    return !memcmp(setting_field(row, settings), setting_field(row, &zero), field_size(row->kind));
}

void setting_copy(const struct setting *row, struct settings *to, const struct settings *from)
{
    memcpy(setting_field(row, to), setting_field(row, from), field_size(row->kind));
    *given_mark(row, to) = setting_is_given(row, from);
}

void setting_clear(struct pool *pool, const struct setting *row, struct settings *settings)
{
    struct settings defaults = settings_defaults(pool, NULL);
    setting_copy(row, settings, &defaults);
}

static const struct setting_variant *find_variant(const struct setting *row, const char *command)
{
    static const struct setting_variant none;
    for (size_t i = 0; command && i < COUNT_OF(row->variants); i++)
        if (has_word(row->variants[i].commands, command))
            return &row->variants[i];
    return &none;
}

static const char *either(const char *own, const char *usual)
{
    return own ? own : usual;
}

struct option_spec setting_as_flag(const struct setting *row, const char *command)
{
    const struct setting_variant *variant = find_variant(row, command);
    struct option_spec flag = {
        .name = either(variant->name, row->name),
        .letter = variant->letter,
        .kind = row->kind,
        .offset = row->offset,
        .value_name = either(variant->value_name, row->value_name),
        .help = either(variant->help, row->help),
        .fallback = variant->has_no_default ? NULL : either(variant->fallback, row->fallback),
        .least = row->least,
        .most = variant->has_no_most ? 0 : row->most,
        .zero_is_off = row->zero_is_off || variant->zero_is_off,
        .given_offset = row->given_offset,
        .details = either(variant->details, row->details),
    };
    if (!flag.letter && !variant->name)
        flag.letter = row->letter;
    bool takes_one_value = flag.value_name && !text_ends_with(flag.value_name, "...");
    if (flag.kind == OPTION_WORDS && takes_one_value)
        flag.kind = OPTION_REPEATED;
    return flag;
}

void setting_add_words(struct pool *pool, const struct setting *row,
                       const struct settings *settings, struct strings *words)
{
    struct option_spec flag = setting_as_flag(row, NULL);
    option_add_words(pool, &flag, setting_field(row, settings), words);
}

bool setting_is_taken(const struct setting *row, struct settings_taken taken)
{
    return ((row->groups & taken.groups) || has_word(taken.names, row->name)) &&
           !has_word(taken.except, row->name);
}

struct option_spec *settings_as_flags(struct pool *pool, const char *command,
                                      struct settings_taken taken)
{
    struct option_spec *flags = POOL_NEW(pool, struct option_spec, COUNT_OF(all_settings));
    size_t count = 0;
    EACH_SETTING (row)
        if (setting_is_taken(row, taken))
            flags[count++] = setting_as_flag(row, command);
    return flags;
}

struct settings settings_defaults(struct pool *pool, const char *command)
{
    struct settings settings = {.node = EVERY_NODE};
    EACH_SETTING (row) {
        struct option_spec flags[] = {setting_as_flag(row, command), {0}};
        flags[0].fallback = either(flags[0].fallback, row->fallback);
        options_set_defaults(pool, (const struct option_spec *[]){flags, NULL}, &settings);
    }
    return settings;
}

bool settings_any_given(const struct settings *settings, unsigned groups)
{
    EACH_SETTING (row)
        if ((row->groups & groups) && setting_is_given(row, settings))
            return true;
    return false;
}

struct strings settings_unhonoured(struct pool *pool, const struct settings *settings,
                                   enum honoured_by place, const char *listed)
{
    struct strings names = {0};
    EACH_SETTING (row) {
        bool is_honoured =
            !row->honoured_by || (row->honoured_by & place) || has_word(listed, row->name);
        if (setting_is_given(row, settings) && !is_honoured)
            strings_add(pool, &names, row->name);
    }
    return names;
}

/* An image may hold an older agent, so a setting that is at a default of both is not passed. */
void settings_add_agent_words(struct pool *pool, const struct settings *settings,
                              struct strings *words)
{
    EACH_SETTING (row) {
        struct option_spec flag = setting_as_flag(row, AGENT_RUN);
        /* torchrun's variables can change the default of a flag that has torchrun's name. */
        bool may_differ =
            row->fallback && (flag.fallback != row->fallback || flag.name != row->name);
        if ((row->groups & AGENT_SETTINGS) && (setting_is_given(row, settings) || may_differ))
            option_add_words(pool, &flag, setting_field(row, settings), words);
    }
}

struct strings setting_lasting_words(struct pool *pool, const struct setting *row,
                                     const struct settings *settings)
{
    struct strings words = {0};
    if (setting_is_given(row, settings))
        setting_add_words(pool, row, settings, &words);
    for (size_t i = 0; i < words.count && (row->traits & (IS_PATH | IS_PATH_OR_URL)); i++) {
        const char *value = strchr(words.items[i], '=') + 1;
        bool is_url = (row->traits & IS_PATH_OR_URL) && strstr(value, "://");
        if (!is_url && *value != '~')
            words.items[i] = pool_printf(pool, "--%s=%s", row->name, path_absolute(pool, value));
    }
    return words;
}
