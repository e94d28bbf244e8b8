#define _GNU_SOURCE
#include "agent/login/ask.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/host/shell.h"
#include "agent/login/session.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"

static void set_if_absent(struct pool *pool, struct strings *env, const char *name,
                          const char *value)
{
    if (!env_get(env, name) && *value)
        env_set(pool, env, name, "%s", value);
}

/* What sshd and PAM set before they start the shell, and a boot script or a container does not. */
static void add_accounts_variables(struct pool *pool, struct strings *env)
{
    AUTO(buf_free) struct buf text = {0};
    file_read("/etc/environment", MIB, &text, &(struct dt_err){0});
    char *rest = buf_text(&text);
    for (char *line; (line = text_split(&rest, '\n'));) {
        line = text_trim(line);
        char *value = line + (text_after(line, "export ") ? strlen("export ") : 0);
        const char *name = text_split(&value, '=');
        if (!value || !*name || name[env_name_length(name)])
            continue;
        size_t length = strlen(value);
        bool is_quoted = length > 1 && strchr("\"'", *value) && value[length - 1] == *value;
        set_if_absent(pool, env, name, is_quoted ? pool_copy(pool, value + 1, length - 2) : value);
    }

    FILE *accounts = fopen("/etc/passwd", "re");
    for (const struct passwd *account; accounts && (account = fgetpwent(accounts));) {
        if (account->pw_uid != getuid())
            continue;
        set_if_absent(pool, env, "HOME", account->pw_dir);
        set_if_absent(pool, env, "USER", account->pw_name);
        set_if_absent(pool, env, "LOGNAME", account->pw_name);
    }
    if (accounts)
        fclose(accounts);
}

/* An image names no shell, and its start-up files are for bash whatever its account says. */
static const char *choose_shell(struct pool *pool, const struct strings *env)
{
    const char *named = env_get(env, "SHELL");
    bool is_usable = named && access(named, X_OK) == 0 && !text_ends_with(named, "/nologin") &&
                     !text_ends_with(named, "/false");
    return is_usable ? named : shell_argv(pool, env, "").items[0];
}

static struct strings path_folders(struct pool *pool, const struct strings *env)
{
    struct strings folders = {0};
    char *rest = env_get(env, "PATH") ? pool_string(pool, env_get(env, "PATH")) : NULL;
    for (char *folder; (folder = text_split(&rest, ':'));)
        strings_add(pool, &folders, folder);
    return folders;
}

static void add_once(struct pool *pool, struct strings *list, const char *text)
{
    if (!strings_contain(list, text))
        strings_add(pool, list, text);
}

/* Debian's /etc/profile resets the PATH. Each folder that it dropped goes back in before those
 * that came after it. */
static void restore_path(struct pool *pool, struct strings *env, const struct strings *own)
{
    struct strings before = path_folders(pool, own), after = path_folders(pool, env), all = {0};
    for (size_t i = 0; i <= after.count; i++) {
        bool is_the_end = i == after.count;
        bool was_there = is_the_end || strings_contain(&before, after.items[i]);
        for (size_t k = 0; was_there && k < before.count; k++) {
            if (!is_the_end && text_equal(before.items[k], after.items[i]))
                break;
            if (!strings_contain(&after, before.items[k]))
                add_once(pool, &all, before.items[k]);
        }
        if (!is_the_end)
            add_once(pool, &all, after.items[i]);
    }
    if (all.count)
        env_set(pool, env, "PATH", "%s", strings_join(pool, &all, ":"));
}

static void let_own_variables_win(struct pool *pool, struct strings *env, const struct strings *own)
{
    struct strings folders = path_folders(pool, own), logins = path_folders(pool, env);
    for (size_t i = 0; i < logins.count; i++)
        add_once(pool, &folders, logins.items[i]);
    env_put_all(pool, env, own->items, own->count);
    if (folders.count)
        env_set(pool, env, "PATH", "%s", strings_join(pool, &folders, ":"));
}

/* bash expands BASH_ENV as if it were in double quotes. */
static char *escape_for_bash_env(struct pool *pool, const char *path)
{
    AUTO(buf_free) struct buf escaped = {0};
    for (; *path; path++)
        buf_printf(&escaped, "%s%c", strchr("$`\"\\", *path) ? "\\" : "", *path);
    return pool_string(pool, buf_text(&escaped));
}

/* Only the outermost bash gets them: the scripts of other programs expect none, as at a login. */
static int offer_functions(struct pool *pool, struct answer *login, const char *path,
                           struct dt_err *err)
{
    if (!*login->functions)
        return path_remove(path, err);
    const char *earlier = env_get(&login->env, "BASH_ENV");
    const char *passing_on =
        earlier ? pool_printf(pool, "BASH_ENV=%s\n[[ ! -r $BASH_ENV ]] || . \"$BASH_ENV\"",
                              text_shell_quote(pool, earlier))
                : "unset BASH_ENV";
    const char *script = pool_printf(pool,
                                     "%s\n_dtrain_options=$BASHOPTS\nshopt -s extglob\n%s\n"
                                     "[[ $_dtrain_options == *extglob* ]] || shopt -u extglob\n",
                                     passing_on, login->functions);
    if (file_replace(path, script, strlen(script), 0600, SURVIVES_CRASH, err) < 0)
        return -1;
    env_set(pool, &login->env, "BASH_ENV", "%s", escape_for_bash_env(pool, path));
    /* Below that, a bash that sees SSH_CLIENT reads ~/.bashrc in place of BASH_ENV. */
    const char *level = env_get(&login->env, "SHLVL");
    if (!level || text_equal(level, "0"))
        env_put(pool, &login->env, "SHLVL=1");
    return 0;
}

static int find_login(struct pool *pool, const char *agent, enum login_need need,
                      const char *functions_path, struct answer *login, struct dt_err *err)
{
    const struct answer own = *login;
    struct answer start = answer_own(pool);
    if (need != LOGIN_FUNCTIONS && !env_own("SSH_CONNECTION"))
        add_accounts_variables(pool, &start.env);
    const char *home = env_get(&start.env, "HOME");
    if (home && chdir(home) == 0)
        env_set(pool, &start.env, "PWD", "%s", home);
    char *folder = pool_printf(pool, "%s.XXXXXX", functions_path);
    if (!mkdtemp(folder) && !mkdtemp(folder = pool_string(pool, "/tmp/dtrain-login.XXXXXX")))
        return dt_fail_errno(err, "cannot make a folder beside %s", functions_path);
    struct session session = {pool, agent, folder, .reads_profile = need != LOGIN_FUNCTIONS};
    *login = session_run(&session, choose_shell(pool, &start.env), start);
    path_remove(folder, err);

    if (need == LOGIN_FUNCTIONS)
        *login = (struct answer){own.traits, "", login->functions, "", own.env};
    else if (need == LOGIN_ADDITIONS)
        let_own_variables_win(pool, &login->env, &own.env);
    else if (need == LOGIN_IN_IMAGE)
        restore_path(pool, &login->env, &own.env);
    return offer_functions(pool, login, functions_path, err);
}

int login_ask(const char *agent, enum login_need need, const char *functions_path)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf bytes = {0};
    struct answer login = answer_own(&pool);
    struct dt_err err;
    if (find_login(&pool, agent, need, functions_path, &login, &err) < 0)
        login.problem = pool_printf(&pool, "programs lack some of what a login gets: %s", err.msg);
    login.functions = "";
    answer_write(&login, &bytes);
    return io_write_all(STDOUT_FILENO, bytes.data, bytes.len, NEVER) < 0;
}
