/* The cluster's configuration file: ours, or the user's. */
#pragma once

#include "coordinator/pcluster/tool.h"

/* NULL, 0 or false where nothing was asked. */
struct pcluster_choices {
    const char *instance_type, *head_type, *subnet, *key_pair, *bucket;
    int64_t disk_gb;
    bool on_demand;
};

/* Both return the file's text and fill in the cluster's folders. */

/* Asks AWS for what was not chosen, and changes nothing. `place` is as for aws_place_read().
 * Without a chosen key pair it names the one that aws_key_import() makes. */
const char *pcluster_config_write(struct pcluster *pcluster, struct pcluster_choices choices,
                                  int64_t nodes, const char *place, struct dt_err *err);
/* Also gives the file's region, or NULL. */
const char *pcluster_config_read(struct pcluster *pcluster, const char *path, const char **region,
                                 struct dt_err *err);
