/* The two places in which a user gives settings, and which wins. */
#pragma once

#include "lib/settings/settings.h"

struct sources {
    struct settings typed;
    struct settings file; /* only those that the command takes */
    bool has_file;
};

/* What is typed wins, but some lists add to the file's. */
struct settings sources_merge(struct pool *pool, const struct sources *sources);
/* Whether the words after "--" could be run by themselves, and so need be no script's arguments. */
bool words_are_a_command(const struct strings *words);
