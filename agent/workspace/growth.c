#include "agent/workspace/growth.h"

#include <string.h>

#include "agent/workspace/tree.h"
#include "lib/job/job_state.h"

/* These record the machine's load by a timer, beside a job that hangs too. */
static bool is_a_trackers(const char *path)
{
    static const char *const folders[] = {"/wandb/",   "/.neptune/",      "/.aim/",
                                          "/swanlog/", "/.cometml-runs/", "/metrics/system/"};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (strstr(path, folders[i]))
            return true;
    return false;
}

static int take(void *context, const struct tree_entry *entry, struct dt_err *err)
{
    (void)err;
    AUTO(pool_free) struct pool pool = {0};
    int64_t *latest = context;
    if (S_ISREG(entry->info->st_mode) && entry->info->st_size &&
        !is_a_trackers(pool_printf(&pool, "/%s", entry->path)))
        *latest = MAX(*latest, stat_changed_ns(entry->info));
    return 0;
}

int64_t workspace_last_write(struct workspace *workspace, const Dt__JobSpec *spec)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scope scope = scope_of_workspace(&pool, workspace, job_spec_owns_machine(spec));
    scope.since = scope.record->job_began;
    int64_t latest = 0;
    struct dt_err ignored; /* what was seen until then still counts */
    tree_walk(&scope, &(struct tree_visitor){.context = &latest, .take = take}, &ignored);
    return latest;
}
