/* Earlier jobs' files that nobody has fetched. A new job may read them where they are, so each is
 * copied aside first, and the copy is a result if that job changes or deletes the file. */
#pragma once

#include "agent/workspace/scope.h"

/* Before setup. Passes over the `spared` folders, which are moved aside whole or are the job's. */
int earlier_files_protect(struct workspace *workspace, const Dt__JobSpec *spec,
                          struct strings spared, struct dt_err *err);
/* After the job: drops the copies of files that it left alone. */
int earlier_files_release(struct workspace *workspace, const Dt__JobSpec *spec, struct dt_err *err);
/* Before a stop that keeps only the workspace and the state: copies the unfetched files that lie
 * outside. `job_id` may be NULL. */
int earlier_files_shelter(struct workspace *workspace, const char *job_id, struct dt_err *err);
/* Adds the other copies, as before-JOB/PATH. */
int earlier_files_list(const struct scope *scope, struct pool *pool, struct file_list *list,
                       struct dt_err *err);
int earlier_files_forget(struct workspace *workspace, struct dt_err *err); /* once fetched */
