/* What a project's own files say of it: where its root is, and what it needs installed. */
#pragma once

#include "coordinator/code/bundle.h"

/* The root of the project whose scripts/ or src/ holds this real folder, or NULL. `words` is the
 * command line: where it or the script names a file that both folders have, the script's folder
 * stays the code, as it is for any other script. */
const char *project_find_root(struct pool *pool, const char *script, const char *script_folder,
                              const char *words);
/* Links in the root to all that lies beside the script, so that paths from there work too. */
void project_link_script_folder(struct pool *pool, struct bundle *bundle);
void project_link_data(struct pool *pool, struct bundle *bundle, const char *destination);
/* Fails if the code has the module's package, but not the module. */
int project_check_module(struct pool *pool, const struct bundle *bundle, const char *module,
                         struct dt_err *err);
/* uv.lock, pyproject.toml or requirements.txt; or NULL. */
const char *project_requirements(struct pool *pool, const struct bundle *bundle);
