/* The settings of table.def: their values, and what is known of each. */
#pragma once

#include "common/options.h"

/* A command takes whole groups, and other settings by name. */
enum setting_group {
    NO_GROUP = 0,
    COMMON_SETTINGS = 1 << 0,     /* of every command */
    JOB_SETTINGS = 1 << 1,        /* of `launch` and `deploy` */
    AGENT_SETTINGS = 1 << 2,      /* `dtrain-agent run` takes them too, and is passed them */
    CHECKPOINT_SETTINGS = 1 << 3, /* any of them makes a job keep its files */
    START_SETTINGS = 1 << 4,      /* which saves to start from; only one may be given */
    LIMIT_SETTINGS = 1 << 5,      /* any of them arms the nodes' watch on time and money */
    LAUNCH_SETTINGS = 1 << 6,
    OFFER_SETTINGS = 1 << 7,
    TARGET_SETTINGS = 1 << 8, /* all are TEXT */
    PLACEMENT_SETTINGS = 1 << 9,
    SWEEP_SETTINGS = 1 << 10,
};

enum setting_trait {
    IS_PATH = 1 << 0,        /* in a job file it starts from the file's folder */
    IS_PATH_OR_URL = 1 << 1, /* the same, unless it has a scheme */
    /* It names the laptop's files, or what its credentials open. So it is not sent with the job,
     * and is never taken on a node's word. */
    USES_LAPTOP = 1 << 2,
    ADDS_TO_FILE = 1 << 3,   /* a list that adds to the job file's, where others replace it */
    SETS_VARIABLES = 1 << 4, /* it is inherited name by name, and its values are not shown */
    IS_NEVER_IN_FILE = 1 << 5,
    NAMES_TARGET = 1 << 6, /* another value means another target, whose settings are its own */
};

/* By a job that replaces another. */
enum inheritance {
    NOT_INHERITED,
    WITH_SCRIPT, /* it would be wrong for another script */
    ALWAYS
};

/* A setting that names none is honoured everywhere. Each platform also lists those that it honours
 * beyond these, so that a new platform changes no row. */
enum honoured_by {
    MARKETS = 1 << 0, /* providers that have offers */
    OWN_MACHINES = 1 << 1,
    MACHINES = MARKETS | OWN_MACHINES,
    PLATFORMS = 1 << 2,
    SOME_PLATFORMS = 1 << 3, /* only those that list it */
    CONTAINERS = 1 << 4,
};

#define AGENT_RUN "agent-run" /* as the name of a command */

/* How a setting differs for some commands. What is left out is as in its row. */
struct setting_variant {
    const char *commands; /* with spaces between them */
    const char *name, *value_name, *help, *details, *fallback;
    char letter;
    bool has_no_default; /* the command has a rule of its own for when it is not given */
    bool has_no_most, zero_is_off;
};

/* A row. The columns that it shares with `struct option_spec` are explained there. */
struct setting {
    const char *name;
    size_t offset, given_offset;
    const char *value_name, *help;
    enum option_kind kind;
    unsigned groups;

    const char *fallback, *details;
    double least, most;
    bool zero_is_off;
    char letter;
    unsigned traits, honoured_by;
    enum inheritance inherited;
    struct setting_variant variants[3];
    const char *heading; /* in --help, for this row and those below it */
};

#define SETTING_TYPE_SWITCH bool
#define SETTING_TYPE_TEXT const char *
#define SETTING_TYPE_CHOICE const char *
#define SETTING_TYPE_COUNT int64_t
#define SETTING_TYPE_RANGE struct count_range
#define SETTING_TYPE_DECIMAL double
#define SETTING_TYPE_DURATION int64_t
#define SETTING_TYPE_SIZE int64_t
#define SETTING_TYPE_REPEATED struct strings
#define SETTING_TYPE_WORDS struct strings

#define EVERY_NODE (-1) /* `node`, unless it is given */

/* A setting that was not given has its default, or else is zero. */
struct settings { // NOLINT(clang-analyzer-optin.performance.Padding): in the table's order
#define SETTING(field, name, kind, ...) SETTING_TYPE_##kind field;
#include "lib/settings/table.def"
#undef SETTING

    struct strings names; /* offers' ids, hosts, or the words of a query */
    struct strings args;  /* the script's arguments, or the whole command */

    /* On the command line, in the job file, or by the job that is replaced. */
    struct {
#define SETTING(field, ...) bool field;
#include "lib/settings/table.def"
#undef SETTING
        bool args;
    } given;
};

/* Gives a setting a value as if it had been typed. */
#define SETTINGS_GIVE(settings, field, value)                                                      \
    ((settings)->field = (value), (settings)->given.field = true)

extern const struct setting all_settings[]; /* ends with one that has no name */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `row` is a declarator */
#define EACH_SETTING(row) for (const struct setting *row = all_settings; (row)->name; (row)++)

const struct setting *setting_named(const char *name);               /* or NULL */
bool setting_is_among(const struct setting *row, const char *names); /* with spaces between them */
bool setting_is_given(const struct setting *row, const struct settings *settings);
bool setting_is_zero(const struct setting *row, const struct settings *settings);
void *setting_field(const struct setting *row, const struct settings *settings);
void setting_copy(const struct setting *row, struct settings *to, const struct settings *from);
void setting_clear(struct pool *pool, const struct setting *row, struct settings *settings);
/* The flag as a command has it. `command` may be NULL. */
struct option_spec setting_as_flag(const struct setting *row, const char *command);
/* Adds the flags that would give it its value. */
void setting_add_words(struct pool *pool, const struct setting *row,
                       const struct settings *settings, struct strings *words);

/* The same if it was given, with absolute paths, so that they mean the same from any folder. */
struct strings setting_lasting_words(struct pool *pool, const struct setting *row,
                                     const struct settings *settings);

/* Which settings a command takes. Both lists may be NULL. */
struct settings_taken {
    unsigned groups;
    const char *names, *except;
};

bool setting_is_taken(const struct setting *row, struct settings_taken taken);
/* A table for options_parse(), whose fields are a `struct settings` or begin with one. */
struct option_spec *settings_as_flags(struct pool *pool, const char *command,
                                      struct settings_taken taken);

/* Gives all of them their defaults for a command, which may be NULL. */
struct settings settings_defaults(struct pool *pool, const char *command);
bool settings_any_given(const struct settings *settings, unsigned groups);
/* The names of those that were given, and that a place of this kind does nothing with. `listed` has
 * the names that a platform honours beyond those of its kind, or is NULL. */
struct strings settings_unhonoured(struct pool *pool, const struct settings *settings,
                                   enum honoured_by place, const char *listed);
/* Adds what the agent's flags would not say by default, as `dtrain-agent run` spells it. */
void settings_add_agent_words(struct pool *pool, const struct settings *settings,
                              struct strings *words);
