/* Command-line flags, from tables that parsing, --help and the manual all walk. */
#pragma once

#include <float.h>
#include <stdio.h>

#include "common/err.h"
#include "common/pool.h"

/* With the type of the field that each fills. */
enum option_kind {
    OPTION_SWITCH,   /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_CHOICE,   /* const char *, one of those in a value name such as "on|off" */
    OPTION_COUNT,    /* int64_t */
    OPTION_RANGE,    /* struct count_range; from N, or from MIN:MAX if the value name shows that */
    OPTION_DECIMAL,  /* double */
    OPTION_DURATION, /* int64_t, milliseconds */
    OPTION_SIZE,     /* int64_t, bytes */
    OPTION_REPEATED, /* struct strings, one value each time that it is given */
    OPTION_WORDS,    /* struct strings, every value up to the next flag */
};

struct count_range {
    int64_t least, most;
};

#define ABOVE_ZERO DBL_MIN /* as a flag's `least` */

/* A table ends with an entry that has no name. */
struct option_spec {  // NOLINT(clang-analyzer-optin.performance.Padding): rows give these in order
    const char *name; /* without dashes; '_' may be typed for '-' */
    char letter;
    enum option_kind kind;
    size_t offset;
    const char *value_name;
    const char *help;

    /* The rest may be left out. */
    const char *fallback; /* the default, as it would be typed */
    double least, most;   /* in the field's unit */
    bool zero_is_off;     /* and so is allowed below `least` */
    size_t given_offset;  /* of a bool that says whether the flag was given */
    const char *details;  /* whole sentences, for the manual alone */
};

struct operands {
    struct strings words;       /* arguments that are not flags */
    struct strings after_break; /* everything after "--" */
    bool has_break;             /* even if nothing follows it */
    bool first_word_breaks;     /* set by the caller: it starts `after_break`, as a script does */
    bool takes_abbreviations;   /* likewise: a long flag's start will do, as in Python's argparse */
};

/* In all of these, `tables` ends with NULL. */

void options_set_defaults(struct pool *pool, const struct option_spec *const *tables, void *fields);
/* Fields of flags that were not given keep their values. */
int options_parse(struct pool *pool, const struct option_spec *const *tables, char **argv,
                  void *fields, struct operands *operands, struct dt_err *err);
/* One value, into a field of the flag's type. The error does not name the flag. */
int option_store(struct pool *pool, const struct option_spec *spec, const char *value, void *field,
                 struct dt_err *err);
/* Adds the words that would give the field its value, as --name=value. */
void option_add_words(struct pool *pool, const struct option_spec *spec, const void *field,
                      struct strings *words);
struct option_spec *options_join(struct pool *pool, const struct option_spec *first,
                                 const struct option_spec *second);
bool option_is_list(enum option_kind kind);

/* options_help.c */
void options_print(FILE *out, const struct option_spec *const *tables);
/* These two write mdoc. */
void options_print_manual(FILE *out, const struct option_spec *const *tables);
void manual_print_text(FILE *out, const char *text);
