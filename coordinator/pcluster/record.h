/* What this laptop remembers of a ParallelCluster, in the cluster's own folder. */
#pragma once

#include "coordinator/pcluster/tool.h"

/* Names it, and adds whatever is recorded. */
int pcluster_open(struct pool *pool, const char *cluster, struct pcluster *pcluster,
                  struct dt_err *err);
int pcluster_save(const struct pcluster *pcluster, struct dt_err *err);
const char *pcluster_config_path(const struct pcluster *pcluster);

/* Asks for the head node's USER@ADDRESS, and makes it the cluster's host for the slurm provider. */
int pcluster_adopt_head(struct pcluster *pcluster, struct dt_err *err);
/* For one that has gone. */
int pcluster_forget(const struct pcluster *pcluster, struct dt_err *err);
