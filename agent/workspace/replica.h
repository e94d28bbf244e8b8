/* A workspace for a trial, which looks like the node's own as its setup left it.
 *
 * The code and all small files are copies, so that a trial may change them. Large files, Python
 * environments and folders of very many files are links, which all trials share. */
#pragma once

#include "agent/workspace/workspace.h"
#include "lib/files/file_list.h"

/* Makes `folder`, whole or not at all. What earlier jobs wrote is left out. */
int replica_make(struct workspace *original, const char *folder, struct dt_err *err);
/* Moves what that made to `workspace`, and has its files count as the code there. */
int replica_take(const char *folder, const char *workspace, const char *state_folder,
                 struct dt_err *err);
/* Deletes those of its files that are as they were made, and are not in the sorted list. */
void replica_remove_copies(const struct workspace *replica, const struct file_list *kept);
