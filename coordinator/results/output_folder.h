/* A folder that a run's results are fetched into, and that may hold other things too.
 *
 * DTRAIN_HOME remembers the files that this run has put there, by name, size and time. Only those
 * are replaced. Whatever else is in the way, a file that the user has edited included, is moved to
 * a new folder inside. Paths are relative to the folder. For one thread. */
#pragma once

#include "lib/files/file_list.h"

#define OUTPUT_FOLDER_DRAFT ".dtrain-download" /* a folder inside, for output_folder_take() */

struct output_folder {
    struct pool *pool;
    const char *folder, *record_path;
    const Dt__StoredStamps *earlier; /* sorted */
    Dt__StoredStamps added;
    const char *aside; /* NULL until something is in the way */
    size_t moved;
};

/* So that no later job takes it for code. */
void output_folder_mark(const char *folder);
/* Marks it too, if it is new. */
int output_folder_make(const char *folder, struct dt_err *err);
/* Makes it if need be. The last call must be output_folder_flush(). */
int output_folder_open(struct output_folder *output, struct pool *pool, const char *folder,
                       const char *run_id, struct dt_err *err);
/* Whether the file that is at `path` is as the run left it. */
bool output_folder_owns(const struct output_folder *output, const char *path,
                        const struct stat *info);
/* Readies `path` for the file, link or folder that is described, which then counts as the run's. */
int output_folder_expect(struct output_folder *output, const char *path, const Dt__File *file,
                         struct dt_err *err);
/* Moves `path` aside unless it is wholly the run's own. Returns 1 if it was left, as such. */
int output_folder_displace(struct output_folder *output, const char *path, struct dt_err *err);
/* Leaves nothing at `path`. What is wholly the run's own is deleted. */
int output_folder_vacate(struct output_folder *output, const char *path, struct dt_err *err);
/* The run has written `path`, and all that is below it. */
void output_folder_claim(struct output_folder *output, const char *path);
/* Moves in all that a folder on the same disk holds, and removes that folder. */
int output_folder_take(struct output_folder *output, const char *draft, struct dt_err *err);
/* Says what was moved, and stores what the run owns. It can be used further. Accepts {0}. */
void output_folder_flush(struct output_folder *output);
