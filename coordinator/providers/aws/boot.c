/* The user data, which cloud-init runs once as root. Any process there can read it. */
#include "coordinator/providers/aws/internal.h"

#include "common/text.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/watchdog.h"

#define STATE_FOLDER REMOTE_NODES_FOLDER "/aws"
#define AGENT_FLAGS "--login-env", "--spot-warnings"
#define SETTINGS_FILE "/etc/profile.d/zz-dtrain.sh"
#define READY_FILE STATE_FOLDER "/booted"

/* The Deep Learning AMIs keep PyTorch in an environment that no shell enters by itself. */
#define SETTINGS                                                                                   \
    "export AWS_REGION=%s AWS_DEFAULT_REGION=%s\n"                                                 \
    "%s"                                                                                           \
    "for dtrain_bin in /opt/pytorch/bin /opt/conda/envs/pytorch/bin /opt/*/bin; do\n"              \
    "if [ -x \"$dtrain_bin/torchrun\" ]; then export PATH=\"$dtrain_bin:$PATH\"; break; fi\n"      \
    "done\n"                                                                                       \
    "unset dtrain_bin\n"

/* Unless it keeps the disk, shutting down terminates the instance. */
#define RELEASE                                                                                    \
    "cd \"$(dirname \"$0\")\"/../../.. && . " SETTINGS_FILE " || exit\n"                           \
    "[ \"$1\" = destroy ] || { %s; } || exit\n"                                                    \
    "sudo -n shutdown -h now\n"
/* The spare is for an agent whose own file has been deleted or damaged. */
#define RESCUE                                                                                     \
    "rescue() { $1 rescue --state " STATE_FOLDER " %s; } && { rescue " REMOTE_AGENT_PATH           \
    " || rescue " STATE_FOLDER "/spare-agent; }"
#define NO_RESCUE "{ echo 'there is no bucket for its results'; false; }"

#define AT_EACH_BOOT                                                                               \
    "cd\n"                                                                                         \
    ". " SETTINGS_FILE "\n"                                                                        \
    "(umask 077; mkdir -p " STATE_FOLDER ")\n"                                                     \
    "cat >" STATE_FOLDER "/release <<'RELEASE'\n%sRELEASE\n"                                       \
    "touch " READY_FILE "\n"                                                                       \
    "%s"

/* runuser gives the limits that PAM gives a login, such as the locked memory that EFA needs. */
#define AS_THE_USER                                                                                \
    "set -- runuser -u $USER --\n"                                                                 \
    "\"$@\" true 2>/dev/null || set -- setpriv --reuid $USER --regid \"$(id -g $USER)\" "          \
    "--init-groups\n"

#define USER_DATA                                                                                  \
    "#!/bin/sh\n"                                                                                  \
    "hook=/var/lib/cloud/scripts/per-boot/dtrain\n"                                                \
    "mkdir -p /etc/profile.d \"${hook%%/*}\"\n"                                                    \
    "cat >" SETTINGS_FILE " <<'SETTINGS'\n%sSETTINGS\n"                                            \
    "cat >$hook <<'HOOK'\n"                                                                        \
    "#!/bin/sh\n"                                                                                  \
    "export USER=%s SHELL=/bin/bash\n"                                                             \
    "export LOGNAME=$USER HOME=\"$(getent passwd $USER | cut -d: -f6)\"\n" AS_THE_USER             \
    "\"$@\" setsid sh <<'BOOT'\n%sBOOT\n"                                                          \
    "HOOK\n"                                                                                       \
    "chmod 644 " SETTINGS_FILE "\n"                                                                \
    "chmod 755 $hook\n"                                                                            \
    "exec $hook\n"

/* sshd is up well before the user data has run. 255 is how ssh says "try again". */
#define BEFORE_START                                                                               \
    "for try in 1 2 3 4 5; do [ -f " READY_FILE " ] || sleep 1; done; "                            \
    "[ -f " READY_FILE                                                                             \
    " ] || { echo 'cloud-init has not run the user data yet' >&2; exit 255; }; "                   \
    ". " SETTINGS_FILE

/* The nodes must mean the same S3 as the laptop. */
static const char *endpoint_setting(struct pool *pool)
{
    struct aws_profile profile = {0};
    aws_profile_read(pool, &profile, &(struct dt_err){0});
    const char *endpoint = aws_endpoint(pool, &profile, "S3");
    return endpoint ? pool_printf(pool, "export AWS_ENDPOINT_URL_S3=%s\n",
                                  text_shell_quote(pool, text_printable(pool, endpoint)))
                    : "";
}

char *aws_user_data(struct pool *out, const struct aws_boot *boot)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct slot *slot = boot->slot;
    struct strings flags = {0};
    STRINGS_ADD(&pool, &flags, AGENT_FLAGS);
    const char *rescue =
        boot->folder ? pool_printf(&pool, RESCUE, pool_printf(&pool, "%s/results", boot->folder))
        : boot->shutdown_keeps_disk ? "true"
                                    : NO_RESCUE;
    return pool_printf(
        out, USER_DATA,
        pool_printf(&pool, SETTINGS, boot->region, boot->region, endpoint_setting(&pool)),
        boot->login,
        pool_printf(
            &pool, AT_EACH_BOOT, pool_printf(&pool, RELEASE, rescue),
            watchdog_boot_commands(&pool, STATE_FOLDER, strings_join(&pool, &flags, " "), slot)));
}

void aws_describe_agent(struct pool *pool, struct machine *machine)
{
    machine->agent_path = REMOTE_AGENT_PATH;
    machine->state_folder = STATE_FOLDER;
    machine->before_start = BEFORE_START;
    STRINGS_ADD(pool, &machine->agent_flags, AGENT_FLAGS);
}
