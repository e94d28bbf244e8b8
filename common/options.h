/* Command-line flags, from tables that parsing and --help both walk. */
#pragma once

#include <stdio.h>

#include "common/err.h"
#include "common/pool.h"

/* With the type of the field that each fills. */
enum option_kind {
    OPTION_SWITCH,   /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_COUNT,    /* int64_t */
    OPTION_DECIMAL,  /* double */
    OPTION_DURATION, /* int64_t, milliseconds */
    OPTION_SIZE,     /* int64_t, bytes */
    OPTION_REPEATED, /* struct strings, one value each time that it is given */
    OPTION_WORDS,    /* struct strings, every value up to the next flag */
};

/* A table ends with an entry that has no name. */
struct option_spec {
    const char *name; /* without dashes; '_' may be typed for '-' */
    char letter;
    enum option_kind kind;
    size_t offset;
    const char *value_name;
    const char *help;
};

struct operands {
    struct strings words;       /* arguments that are not flags */
    struct strings after_break; /* everything after "--" */
    bool first_word_breaks;     /* set by the caller: it starts `after_break`, as a script does */
    bool takes_abbreviations;   /* likewise: a long flag's start will do, as in Python's argparse */
};

/* `tables` ends with NULL. Fields of flags that were not given keep their values. */
int options_parse(struct pool *pool, const struct option_spec *const *tables, char **argv,
                  void *fields, struct operands *operands, struct dt_err *err);
void options_print(FILE *out, const struct option_spec *const *tables);
