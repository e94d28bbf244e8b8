#include "coordinator/machine/watchdog.h"

#include "common/text.h"
#include "coordinator/machine/bootstrap.h"

/* sshd runs ~/.ssh/rc at every login, so even a copy that takes a second leaves its trace. */
#define BOOT                                                                                       \
    "state=$PWD/%s\n"                                                                              \
    "grep -qs logged-in .ssh/rc || echo \"touch $state/logged-in\" >>.ssh/rc\n"                    \
    "cat >$state/watchdog <<'WATCHDOG'\n"                                                          \
    "agent=" REMOTE_AGENT_PATH " flags=%s idle_s=%lld keeps_work=%s\n"                             \
    "%s"                                                                                           \
    "WATCHDOG\n"                                                                                   \
    "sh $state/watchdog </dev/null >/dev/null 2>&1 &\n"                                            \
    "echo $! >$state/watchdog.pid\n"                                                               \
    "[ ! -x " REMOTE_AGENT_PATH " ] || " REMOTE_AGENT_PATH                                         \
    " start --state $state %s </dev/null >/dev/null\n"

extern const char watchdog_script[];

/* vast.ai limits a boot script to 4,048 bytes. */
const char *script_without_comments(struct pool *pool, const char *script)
{
    AUTO(buf_free) struct buf bare = {0};
    char *rest = pool_string(pool, script);
    for (char *line; (line = text_split(&rest, '\n'));) {
        line = text_trim(line);
        if (*line && *line != '#' && *line != ':')
            buf_printf(&bare, "%s\n", line);
    }
    return pool_string(pool, buf_text(&bare));
}

char *watchdog_boot_commands(struct pool *pool, const char *state_folder, const char *agent_flags,
                             const struct slot *slot)
{
    return pool_printf(pool, BOOT, state_folder, text_shell_quote(pool, agent_flags),
                       (long long)(slot->unvisited_ms + 999) / 1000, slot->may_be_used ? "yes" : "",
                       script_without_comments(pool, watchdog_script), agent_flags);
}
