/* Preparing nodes as a Ray cluster file says: its mounts, commands and resources. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/providers/aws/ray_file.h"

/* Checks the mounts too. They start at `folder`, or if that is NULL, at the current one. */
int ray_nodes_read(struct pool *pool, const char *path, const char *folder, struct ray_file *file,
                   struct dt_err *err);
/* Fails if a node then shows fewer GPUs than it was rented with. `of_head` is node 0's status, or
 * NULL. */
int ray_nodes_prepare(struct pool *pool, const struct ray_file *file, struct nodes added,
                      const Dt__NodeStatus *of_head, struct dt_err *err);
/* Notes the cluster's file, or with NULL, that it has none. */
int ray_nodes_remember(const char *cluster, const char *path, struct dt_err *err);
/* Prepares a later node, if the cluster has a file and that has not been done. */
int ray_nodes_catch_up(const char *cluster, struct node *node, const Dt__NodeStatus *of_head,
                       struct dt_err *err);
