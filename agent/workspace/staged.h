/* Which files in the workspace were staged as data, and so are no results. */
#pragma once

#include "agent/workspace/workspace.h"

void staged_files_add(struct workspace *workspace, const char *folder, const Dt__DataSet *set);
const Dt__StoredStamps *staged_files_load(const struct workspace *workspace, struct pool *pool);
/* False once it has been changed. */
bool staged_files_contain(const Dt__StoredStamps *staged, const struct stat *info);
