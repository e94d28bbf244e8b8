/* A job's settings as YAML: one mapping, whose keys are the names or letters of flags.
 *
 * It is read as yaml_file.h says, without anchors or aliases, and nested 8 deep at most. */
#pragma once

#include "common/options.h"

struct job_file {
    struct strings flags; /* such as --max-price=0.4; options_parse() accepts them all */
    struct strings args;  /* the script's arguments, or the whole command */
    struct strings names; /* from `query` and `hosts` */
};

/* `tables` ends with NULL. Paths in the file start from its folder, and come back as seen from the
 * current one. Every failure is DT_EUSAGE, and leaves `file` as it was. */
int job_file_read(struct pool *pool, const char *path, const struct option_spec *const *tables,
                  struct job_file *file, struct dt_err *err);
