/* Makes each command that dtrain suggests name the cluster that it means. Messages are written
 * without, in backticks, and get it here on their way out. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

#define HINTS_AS_THEY_ARE "" /* for messages of several clusters, which are complete already */

/* `name` must last, and is NULL for the one that the environment gives. Not while threads run. */
void hints_set_cluster(const char *name);
/* For each `dtrain COMMAND` in the text. */
const char *hints_name_cluster(struct pool *pool, const char *text);
/* The same for a text that may also be a bare command. */
const char *hints_command(struct pool *pool, const char *text);
void hints_complete(struct dt_err *err);
