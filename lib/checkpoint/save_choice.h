/* Which of a job's files is its newest save. No I/O. */
#pragma once

#include "lib/files/file_list.h"

bool file_has_tensors(const Dt__File *file);      /* and is whole */
bool format_holds_a_model(Dt__FileFormat format); /* its weights, or its optimizer */
/* The save that was written last, as the path that its framework wants: "." for the root, and ""
 * if there is none. With `folders`, only they are looked in, and "" stands for the root. */
char *layout_newest_save(struct pool *pool, const struct file_list *files, struct strings folders);
