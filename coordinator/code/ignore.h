/* Patterns in the language of .gitignore. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Start from {0}. A later rule overrules an earlier one. */
struct ignore_rules {
    struct ignore_rule *rules;
    size_t count;
};

enum verdict {
    NO_RULE,
    IGNORED,
    INCLUDED /* by a rule that starts with '!' */
};

/* The patterns apply below `folder`, which is "" or has the form of the paths to be judged. */
void ignore_add(struct pool *pool, struct ignore_rules *rules, const char *folder,
                const char *lines);
/* A file that does not exist adds nothing. */
int ignore_add_file(struct pool *pool, struct ignore_rules *rules, const char *folder,
                    const char *path, struct dt_err *err);
/* Judges this path alone: the caller does not enter ignored folders. */
enum verdict ignore_judge(const struct ignore_rules *rules, const char *path, bool is_folder);
/* Whether a rule with '!' spells out the path's own name. */
bool ignore_includes_by_name(const struct ignore_rules *rules, const char *path, bool is_folder);
