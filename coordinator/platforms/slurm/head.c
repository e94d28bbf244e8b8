/* Running scripts on the login node, which may be this machine. */
#include "coordinator/platforms/slurm/slurm.h"

#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "coordinator/base/http.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/shell.h"
#include "coordinator/machine/ssh_address.h"
#include "coordinator/submit/target.h"

#define DEFAULT_FOLDER "dtrain-jobs"
#define PATIENCE_MS MINUTES(3)       /* sbatch itself tries for two */
#define BEGINNING "\n-- dtrain --\n" /* a profile may print anything before this */
#define NO_SLURM "dtrain: no squeue"
/* The script comes on stdin, which keeps its secrets out of command lines. */
#define AS_IT_IS "exec sh -s"
#define AFTER_PROFILE                                                                              \
    "exec \"$(command -v bash || echo sh)\" -lc 'exec sh -s <&3 3<&-' 3<&0 </dev/null"
#define QUICKEST_WAY                                                                               \
    "PATH=$PATH:/opt/slurm/bin; command -v squeue >/dev/null && " AS_IT_IS "; " AFTER_PROFILE
/* Its system Python is marked as externally managed, so pip would not even install into the home,
 * which all of its nodes share. */
#define LET_PIP_INSTALL                                                                            \
    "[ ! -d " PARALLELCLUSTER_FOLDER                                                               \
    " ] || export PIP_BREAK_SYSTEM_PACKAGES=\"${PIP_BREAK_SYSTEM_PACKAGES-1}\""
#define NOT_OURS "dtrain: not ours"
/* A profile's filters would hide our jobs. Another user's jobs would look as if they had ended. */
#define PREAMBLE                                                                                   \
    "cd; PATH=$PATH:/opt/slurm/bin\n"                                                              \
    "unset IFS $(env | grep -Eo '^(SQUEUE|SCANCEL)_[A-Z_]*')\n"                                    \
    "command -v squeue >/dev/null || { echo '" NO_SLURM "' >&2; exit 1; }\n"                       \
    "[ ! -e \"$folder\" ] || [ -O \"$folder\" ] || { echo '" NOT_OURS "' >&2; exit 1; }\n"         \
    "printf %s '" BEGINNING "'\n"

static const struct provider_ops login_node = {.name = "slurm", .destroy_keeps_files = true};

char *slurm_folder(const struct platform *platform, const char *cluster)
{
    const char *shared = platform->target.shared ? platform->target.shared : "";
    shared = text_after(shared, "~/") ? text_after(shared, "~/") : shared;
    char *folder = *shared == '/' ? path_join(platform->pool, shared, DEFAULT_FOLDER)
                                  : path_join(platform->pool, ".",
                                              path_join(platform->pool, shared, DEFAULT_FOLDER));
    return cluster ? path_join(platform->pool, folder, cluster) : folder;
}

const char *slurm_head(struct platform *platform, struct machine *out, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *host = platform->target.host;
    const char *workspace = path_join(pool, slurm_folder(platform, platform->cluster), "workspace");
    *out = (struct machine){&login_node,
                            host ? host : "this machine",
                            platform->cluster,
                            .ssh_key = platform->target.ssh_key,
                            .agent_path = REMOTE_AGENT_PATH,
                            .before_start = LET_PIP_INSTALL};
    out->state_folder = pool_printf(pool, REMOTE_NODES_FOLDER "/%s@slurm", platform->cluster);
    STRINGS_ADD(pool, &out->agent_flags, "--listen", "127.0.0.1", "--workspace", workspace);
    if (host)
        strings_add(pool, &out->agent_flags, "--login-env");
    return host && ssh_address_read(pool, out, err) < 0 ? NULL : workspace;
}

int slurm_open(struct platform *platform, struct dt_err *err)
{
    struct settings *target = &platform->target;
    bool is_known = target->host || target_is_saved(platform->cluster, platform->ops->name);
    if (!is_known && !(target->host = env_own("DTRAIN_SLURM_HOST")) &&
        target_recall_last(platform->kept_pool, platform->ops->name, target, err) < 0)
        return -1;
    return slurm_head(platform, &(struct machine){0}, err) ? 0 : -1;
}

static int explain(const struct platform *platform, struct captured *result, struct dt_err *err)
{
    static const char *const passing[] = {"Socket timed out", "temporarily", "Unable to contact",
                                          "Zero Bytes were transmitted", "backup controller"};
    char *said = text_trim(buf_text(&result->errors));
    const char *host = platform->target.host;
    if (strstr(said, NO_SLURM))
        return dt_fail(err, DT_EUSAGE, "--host USER@LOGIN_NODE", "%s has no Slurm on its PATH",
                       host ? host : "this machine");
    if (strstr(said, NOT_OURS))
        return dt_fail(err, DT_EDENIED, "--shared with a folder of your own",
                       "%s is another user's", slurm_folder(platform, NULL));
    bool will_pass = false;
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        will_pass |= strstr(said, passing[i]) != NULL;
    const char *hint = strstr(said, "node configuration") || strstr(said, "partition")
                           ? "`dtrain run \"sinfo -o '%P %D %c %m %G'\"` shows what there is"
                           : NULL;
    for (char *at = said; (at = strchr(at, '\n'));)
        *at = ' ';
    return dt_fail(err, will_pass ? DT_EUNAVAILABLE : DT_EFAILED, hint, "%s",
                   *said ? said + MAX((int64_t)strlen(said) - 600, 0)
                         : "the login shell ended without running our command");
}

static int send_script(struct platform *platform, enum slurm_shell shell, const char *script,
                       struct captured *result, struct dt_err *err)
{
    struct machine head;
    if (!slurm_head(platform, &head, err))
        return -1;
    const char *start = shell == LOGIN_SHELL
                            ? bootstrap_login_script(platform->pool, &head, ".", AS_IT_IS, err)
                        : platform->target.host ? QUICKEST_WAY
                                                : AS_IT_IS;
    const char *folder = text_shell_quote(platform->pool, slurm_folder(platform, NULL));
    const char *whole =
        pool_printf(platform->pool, "{ folder=%s\n%s%s\n} </dev/null\n", folder, PREAMBLE, script);
    return start ? shell_run(&head, &(size_t){0}, start, whole, strlen(whole), PATIENCE_MS, result,
                             err)
                 : -1;
}

static bool has_begun(struct captured *result)
{
    bool is_cut = result->output.len > MIB - KIB; /* only the last MiB is kept */
    return is_cut || strstr(buf_text(&result->output), BEGINNING);
}

static int run_once(struct platform *platform, enum slurm_shell shell, const char *script,
                    struct buf *out, struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (send_script(platform, shell, script, &result, err) < 0)
        return -1;
    /* Slurm may be a module that only an interactive shell loads. */
    bool needs_login = shell == ANY_SHELL && platform->target.host && !has_begun(&result) &&
                       !strstr(buf_text(&result.errors), NOT_OURS);
    if (needs_login && send_script(platform, LOGIN_SHELL, script, &result, err) < 0)
        return -1;
    if (result.exit_code || !has_begun(&result))
        return explain(platform, &result, err);
    const char *text = buf_text(&result.output), *beginning = strstr(text, BEGINNING);
    if (!beginning)
        return dt_fail(err, DT_ELIMIT, "deleting old folders of jobs on the login node",
                       "the reply is over the limit of 1 MiB");
    size_t skipped = (size_t)(beginning - text) + strlen(BEGINNING);
    buf_add(out, text + skipped, result.output.len - skipped);
    return 0;
}

int slurm_run(struct platform *platform, enum slurm_shell shell, const char *script,
              struct buf *out, struct dt_err *err)
{
    for (int tries = 1; run_once(platform, shell, script, out, err) < 0; tries++)
        if (!http_back_off(&(struct web_reply){0}, tries, true, err))
            return -1;
    return 0;
}
