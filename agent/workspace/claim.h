/* A workspace of its own for each node on the user's own hosts.
 *
 * Clusters may share a host, and hosts a home folder. The first node to come takes the usual
 * folder, and leaves its name in .dtrain/node there. That outlasts the node, so that it finds its
 * files again when it is rented anew, and no other cluster takes them for its own. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Such a node's state folder is called CLUSTER@HOST:PORT. Returns CLUSTER, or NULL for others. */
char *claim_cluster(struct pool *pool, const char *state_folder);
/* The folder that the node has had, or else `usual` if that is free, or else a new one. */
const char *claim_workspace(struct pool *pool, const char *usual, const char *state_folder,
                            struct dt_err *err);

/* Whose saves a claimed workspace holds, which the node's state forgets at `destroy`. The first
 * returns "" if that is not known, and the second does nothing in any other workspace. */
const char *claim_owner_of_saves(struct pool *pool, const char *workspace);
void claim_note_owner_of_saves(const char *workspace, const char *owner);
