/* A deployed job that takes the place of a launched one, under its supervisor and within its
 * budget. */
#pragma once

#include "coordinator/cli/command.h"

struct succession {
    struct nodes members, spares; /* surveyed */
};

/* Gives the draft what it leaves unsaid of the job before. False unless that job was launched. */
bool succession_find(struct args *args, struct cluster *cluster, Dt__JobSpec *draft,
                     const char *owner, struct succession *succession);
