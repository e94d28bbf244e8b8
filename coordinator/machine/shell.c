#include "coordinator/machine/shell.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"

#define KNOWN_HOSTS "known_hosts"

enum {
    SSH_ITSELF_FAILED = 255
};

static uint64_t users_descriptor_limit;

static void add_destination(struct pool *pool, struct strings *argv, const struct machine *machine,
                            size_t route)
{
    const struct ssh_route *way = &machine->ssh_routes[route];
    if (env_own("DTRAIN_SSH_CONFIG"))
        STRINGS_ADD(pool, argv, "-F", env_own("DTRAIN_SSH_CONFIG"));
    if (machine->ssh_key)
        STRINGS_ADD(pool, argv, "-i", machine->ssh_key);
    if (way->port)
        STRINGS_ADD(pool, argv, "-p", pool_printf(pool, "%d", way->port));
    strings_add(pool, argv,
                machine->ssh_user ? pool_printf(pool, "%s@%s", machine->ssh_user, way->host)
                                  : way->host);
}

/* As one value in ssh's configuration language. */
static char *quote_path(struct pool *pool, const char *path)
{
    AUTO(buf_free) struct buf quoted = {0};
    for (; *path; path++) {
        if (strchr("\"\\%", *path))
            buf_add(&quoted, *path == '%' ? "%" : "\\", 1);
        buf_add(&quoted, path, 1);
    }
    return pool_printf(pool, "\"%s\"", buf_text(&quoted));
}

void shell_note_descriptor_limit(uint64_t limit)
{
    users_descriptor_limit = limit;
}

/* The user's own shell is a local node's login, so the script gets what that handed to dtrain. */
static void add_local_shell(struct pool *pool, struct strings *argv, const char *script)
{
    struct strings env = env_own_list(pool);
    bool has_functions = false; /* that were exported, and which dash would drop */
    for (size_t i = 0; i < env.count; i++)
        has_functions |= text_after(env.items[i], "BASH_FUNC_") != NULL;
    if (has_functions && access("/bin/bash", X_OK) == 0)
        STRINGS_ADD(pool, argv, "/bin/bash", "--norc", "--posix");
    else
        strings_add(pool, argv, "/bin/sh");
    if (users_descriptor_limit)
        script = pool_printf(pool, "ulimit -S -n %llu 2>/dev/null; %s",
                             (unsigned long long)users_descriptor_limit, script);
    STRINGS_ADD(pool, argv, "-c", script);
}

/* The login shell reads this first. Even in quotes, csh refuses a newline and expands a '!', and
 * fish takes a backslash for an escape, so a script with any of them travels in octal escapes. */
static char *remote_command(struct pool *pool, const char *script)
{
    AUTO(buf_free) struct buf escaped = {0};
    for (const unsigned char *at = (const unsigned char *)script; *at; at++)
        buf_printf(&escaped, *at < ' ' || *at > '~' || strchr("!\\", *at) ? "\\0%03o" : "%c", *at);
    if (escaped.len == strlen(script))
        return pool_printf(pool, "exec sh -c %s", text_shell_quote(pool, script));
    return pool_printf(pool, "exec sh -c 'eval \"shift; $(printf %%b \"$1\")\"' sh %s",
                       text_shell_quote(pool, buf_text(&escaped)));
}

static char **build(struct pool *pool, const struct machine *machine, size_t route,
                    const char *script, bool for_a_person)
{
    struct strings argv = {0};
    if (machine->ssh_route_count == 0) {
        add_local_shell(pool, &argv, script);
        return argv.items;
    }
    /* A new key goes into the first file; the user's own file vouches for hosts that they know. */
    const char *known_hosts = pool_printf(pool, "UserKnownHostsFile=%s ~/.ssh/known_hosts",
                                          quote_path(pool, home_path(pool, KNOWN_HOSTS)));
    STRINGS_ADD(pool, &argv, "ssh", "-o", "StrictHostKeyChecking=accept-new", "-o", known_hosts,
                "-o", "HashKnownHosts=no", "-o", "ConnectTimeout=10", "-o",
                "ServerAliveInterval=10", "-o", "RemoteCommand=none", "-o", "LogLevel=ERROR");
    if (machine->host_key_alias)
        STRINGS_ADD(pool, &argv, "-o",
                    pool_printf(pool, "HostKeyAlias=%s", machine->host_key_alias), "-o",
                    "CheckHostIP=no");
    strings_add(pool, &argv, "-a"); /* a node's owner must not get to use the user's keys */
    if (for_a_person)
        strings_add(pool, &argv, isatty(STDIN_FILENO) ? "-t" : "-T");
    else
        STRINGS_ADD(pool, &argv, "-T", "-x", "-o", "BatchMode=yes", "-o",
                    "ClearAllForwardings=yes");
    add_destination(pool, &argv, machine, route);
    strings_add(pool, &argv, remote_command(pool, script));
    return argv.items;
}

char **shell_command(struct pool *pool, const struct machine *machine, size_t route,
                     const char *script)
{
    return build(pool, machine, route, script, false);
}

char **shell_login_command(struct pool *pool, const struct machine *machine, size_t route,
                           const char *script)
{
    return build(pool, machine, route, script, true);
}

char *shell_suggested_command(struct pool *pool, const struct machine *machine, size_t route)
{
    if (machine->ssh_route_count == 0)
        return NULL;
    struct strings words = {0};
    strings_add(pool, &words, "ssh");
    add_destination(pool, &words, machine, route);
    for (size_t i = 0; i < words.count; i++)
        words.items[i] = text_shell_quote(pool, words.items[i]);
    return strings_join(pool, &words, " ");
}

static const char *last_line(char *text)
{
    text = text_trim(text);
    const char *newline = strrchr(text, '\n');
    return newline ? newline + 1 : text;
}

int shell_explain(struct buf *errors, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *line = last_line(buf_text(errors)), *reason;
    if ((reason = text_after(line, "dtrain-agent: ")))
        return dt_fail(err, strstr(reason, "not listening") ? DT_EUNAVAILABLE : DT_EFAILED, NULL,
                       "%s", reason);
    if (strstr(line, "Host key verification failed")) {
        dt_err_set(err, DT_ESTATE, NULL, "its SSH host key is not the one that was pinned");
        dt_err_hint(err, "if it was reinstalled, remove its line from %s or ~/.ssh/known_hosts",
                    home_path(&pool, KNOWN_HOSTS));
        return -1;
    }
    if (strstr(line, "Permission denied (") || strstr(line, "authentication failures"))
        return dt_fail(err, DT_EDENIED,
                       "make `ssh HOST` work without a password (ssh-copy-id, ssh-add), or give "
                       "--ssh-key",
                       "ssh: %s", line);
    if (strstr(line, "Could not resolve hostname") && !strstr(line, "Temporary"))
        return dt_fail(err, DT_ENOTFOUND, "check the name, or add it to ~/.ssh/config", "%s", line);
    return dt_fail(err, strstr(line, "timed out") ? DT_ETIMEOUT : DT_EUNAVAILABLE, NULL, "%s",
                   *line ? line : "the SSH connection was lost");
}

int shell_run(const struct machine *machine, size_t *route, const char *script, const void *input,
              size_t input_size, int64_t patience_ms, struct captured *result, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (machine->ssh_route_count && folder_make(home_path(&pool, "."), 0700, err) < 0)
        return -1;
    size_t routes = MAX(machine->ssh_route_count, 1);
    for (size_t tried = 0; tried < routes; tried++) {
        size_t way = (*route + tried) % routes;
        captured_free(result);
        if (spawn_capture(shell_command(&pool, machine, way, script), input, input_size,
                          patience_ms, result, err) < 0) {
            if (err->code == DT_ENOTFOUND)
                dt_err_hint(err, "install OpenSSH's client");
        } else if (result->exit_code == SSH_ITSELF_FAILED) {
            shell_explain(&result->errors, err);
        } else {
            *route = way;
            return 0;
        }
        if (!dt_err_is_transient(err))
            break;
    }
    return -1;
}

const char *shell_direct_host(struct pool *pool, const struct machine *machine)
{
    if (machine->ssh_route_count == 0)
        return "127.0.0.1";
    struct strings argv = {0};
    STRINGS_ADD(pool, &argv, "ssh", "-G", "-T");
    add_destination(pool, &argv, machine, 0);
    AUTO(captured_free) struct captured settings = {0};
    struct dt_err ignored;
    spawn_capture(argv.items, NULL, 0, SECONDS(10), &settings, &ignored);
    const char *host = NULL;
    char *rest = buf_text(&settings.output);
    for (char *line; (line = text_split(&rest, '\n'));) {
        if (text_after(line, "proxyjump ") || text_after(line, "proxycommand "))
            return NULL;
        if (text_after(line, "hostname "))
            host = pool_string(pool, text_after(line, "hostname "));
    }
    return host;
}
