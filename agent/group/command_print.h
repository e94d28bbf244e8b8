/* Telling whether two nodes of a job with no coordinator run the same command. Two experiments that
 * meet on one port would otherwise train one model. Only hashes travel, as a word may be secret. */
#pragma once

#include "proto/message.h"

#define OTHER_COMMAND_ADVICE                                                                       \
    "give each job a port of its own, or --mixed-commands if the nodes are meant to differ"

Dt__CommandPrint *command_print_make(struct pool *pool, const Dt__JobSpec *spec, int64_t rank);
/* A node that has no print takes any. DT_EEXISTS if they differ. */
int command_print_check(const Dt__CommandPrint *leads, const Dt__CommandPrint *members,
                        struct dt_err *err);
