#include "agent/workspace/scope.h"

#include <string.h>
#include <unistd.h>

#include "agent/logs/log_file.h"
#include "agent/workspace/bulk.h"
#include "agent/workspace/code.h"
#include "agent/workspace/staged.h"
#include "common/env.h"
#include "common/text.h"
#include "lib/files/file_receive.h"
#include "lib/job/results_store.h"

struct scope scope_of_workspace(struct pool *pool, struct workspace *workspace, bool is_rented)
{
    struct scope scope = {.state_folder = path_parent(pool, workspace->record_path),
                          .record = workspace_record(workspace, pool),
                          .code = code_last_pushed(workspace, pool),
                          .staged = staged_files_load(workspace, pool)};
    const char *real = path_real(pool, workspace->path);
    POOL_APPEND(pool, scope.roots, scope.root_count,
                ((struct scope_root){"", real ? real : workspace->path}));
    if (is_rented)
        POOL_APPEND(pool, scope.roots, scope.root_count,
                    ((struct scope_root){OUTSIDE_FOLDER, "/"}));
    return scope;
}

char *scope_locate(const struct scope *scope, struct pool *pool, const char *path)
{
    for (size_t i = scope->root_count; i-- > 0;) {
        const struct scope_root *root = &scope->roots[i];
        if (text_equal(path, i ? root->path : "."))
            return pool_string(pool, root->real);
        if (i && path_below(root->path, path))
            return path_join(pool, root->real, path_below(root->path, path));
    }
    return path_join(pool, scope->roots[0].real, path);
}

bool scope_is_outside(const char *path)
{
    return path_below(OUTSIDE_FOLDER, path);
}

bool scope_is_named(const struct scope *scope, const char *path)
{
    for (size_t i = 0; i < scope->named.count; i++)
        if (file_path_is_within(scope->named.items[i], path))
            return true;
    return false;
}

bool scope_is_code(const struct scope *scope, const char *path, const struct stat *info)
{
    const Dt__File *code = file_list_find(&scope->code, path);
    return code && file_matches(code, info);
}

static bool is_job_time(const struct scope *scope, int64_t time)
{
    const Dt__StoredWorkspace *record = scope->record;
    for (size_t i = 0; i + 1 < record->n_setup_spans; i += 2)
        if (time >= record->setup_spans[i] && time < record->setup_spans[i + 1])
            return false;
    return time >= scope->since;
}

/* Either time will do: a job may backdate a file, and a later setup may change its mode. */
static bool is_written_by_a_job(const struct scope *scope, const struct stat *info)
{
    int64_t changed = stat_changed_ns(info), modified = stat_modified_ns(info);
    return is_job_time(scope, changed) || (modified <= changed && is_job_time(scope, modified));
}

/* Hidden files there are settings and credentials, such as the .netrc of a `wandb login`. */
static bool is_private_outside(const char *path)
{
    return scope_is_outside(path) && *path_base(path) == '.';
}

static bool is_anothers_outside(const char *path, const struct stat *info)
{
    return scope_is_outside(path) && !(info->st_mode & S_IROTH) && geteuid() != 0 &&
           info->st_uid != geteuid();
}

bool scope_takes_file(const struct scope *scope, const char *path, const struct stat *info)
{
    if (!is_written_by_a_job(scope, info) && !scope_is_named(scope, path))
        return false;
    bool is_own_log = !scope->is_for_results && !strchr(path, '/') && strstr(path, ".log") &&
                      log_file_is_dtrains(scope->state_folder, info);
    return !is_own_log && !text_after(path_base(path), PARTIAL_FILE_PREFIX) &&
           !is_private_outside(path) && !is_anothers_outside(path, info) &&
           !scope_is_code(scope, path, info) && !staged_files_contain(scope->staged, info) &&
           !bulk_covers(scope->record, path, info, scope->is_for_results);
}

static bool has_entry(const char *folder, const char *name)
{
    AUTO(pool_free) struct pool pool = {0};
    return access(path_join(&pool, folder, name), F_OK) == 0;
}

/* The job may write below one, as in /home/ubuntu or /opt/dlami/nvme. */
static bool may_lead_to_own_folder(const char *real)
{
    const char *home = env_own("HOME"), *second = strchr(real + 1, '/');
    bool is_near_the_root = !second || !strchr(second + 1, '/');
    struct stat info;
    return (is_near_the_root || (home && path_below(real, home))) && stat(real, &info) == 0 &&
           info.st_uid == 0 && access(real, R_OK | X_OK) == 0;
}

static bool is_the_systems(const char *path, const char *real)
{
    static const char *const system[] = {"/bin",   "/boot",  "/dev",  "/etc",     "/lib",
                                         "/lib32", "/lib64", "/proc", "/run",     "/sbin",
                                         "/sys",   "/usr",   "/var",  "/tmp/ray", NULL};
    const char *name = path_base(path);
    return text_is_among(real, system) || is_private_outside(path) ||
           text_after(name, "torchinductor_") ||
           (access(real, W_OK) < 0 && !may_lead_to_own_folder(real));
}

static bool is_a_volume(const char *real)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *volumes = env_own(VOLUMES_VARIABLE);
    return volumes && strstr(pool_printf(&pool, ":%s:", volumes), pool_printf(&pool, ":%s:", real));
}

bool scope_enters_folder(const char *path, const char *real)
{
    static const char *const caches[] = {".cache", "__pycache__", ".git", "node_modules",
                                         ".nv",    ".triton",     NULL};
    bool is_cache = text_is_among(path_base(path), caches) || has_entry(real, "CACHEDIR.TAG");
    bool is_environment = has_entry(real, "pyvenv.cfg") || has_entry(real, "conda-meta");
    return !is_cache && !is_environment && !text_ends_with(path, ".dtrain") &&
           !(scope_is_outside(path) && (is_the_systems(path, real) || is_a_volume(real)));
}
