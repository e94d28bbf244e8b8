/* Copying one node's files as they lie there, with none of the care for names that results get. */
#pragma once

#include "coordinator/cluster/node.h"

/* Makes `folder` unless there is nothing to put in it. Files that are there already stay. */
int node_files_fetch(struct node *node, Dt__ResultsRequest *request, const char *folder,
                     struct dt_err *err);
