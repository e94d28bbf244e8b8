#define _GNU_SOURCE
#include "agent/worker/login_env.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/worker/crew.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/thread.h"

#define SHELL_TIMEOUT_MS SECONDS(20)

/* With its NUL, which a shell's own chatter does not hold. An empty string ends the list. */
static const char list_start[] = "dtrain-environment";

struct login_env {
    bool ask_shell;
    struct monitor lock;
    struct pool pool;
    struct strings env;
    uint64_t files_stamp;
};

struct login_env *login_env_new(bool ask_shell)
{
    struct login_env *login = xcalloc(1, sizeof *login);
    login->ask_shell = ask_shell;
    monitor_init(&login->lock);
    return login;
}

int login_env_print(void)
{
    fwrite(list_start, 1, sizeof list_start, stdout);
    for (char **entry = environ; *entry; entry++)
        fwrite(*entry, 1, strlen(*entry) + 1, stdout);
    return putchar('\0') == EOF;
}

static uint64_t stamp_start_up_files(void)
{
    static const char *const names[] = {
        ".bashrc",      ".bash_profile",  ".bash_login",      ".profile",
        ".zshrc",       ".zprofile",      ".zshenv",          ".cshrc",
        "/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", ".config/fish/config.fish",
    };
    AUTO(pool_free) struct pool pool = {0};
    const char *home = env_own_or("HOME", "/");
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct stat info;
        if (stat(names[i][0] == '/' ? names[i] : path_join(&pool, home, names[i]), &info) == 0)
            stamp = stamp * 31 + (uint64_t)stat_changed_ns(&info);
    }
    return stamp;
}

static bool ask(struct login_env *login, const char *shell_flags)
{
    AUTO(pool_free) struct pool pool = {0};
    struct process_spec spec = {.env = env_own_list(&pool), .folder = "/", .separate_errors = true};
    const char *command =
        pool_printf(&pool, "%s " PRINT_ENV_COMMAND, text_shell_quote(&pool, process_agent_path()));
    STRINGS_ADD(&pool, &spec.argv, env_own_or("SHELL", "/bin/sh"), shell_flags, command);
    AUTO(buf_free) struct buf output = {0};
    struct ending ending;
    crew_capture(&spec, SHELL_TIMEOUT_MS, &output, &ending);

    const char *at = memmem(buf_text(&output), output.len, list_start, sizeof list_start);
    const char *end = output.data + output.len;
    login->env = (struct strings){0};
    for (; at && (at += strlen(at) + 1) < end && *at;)
        strings_add(&login->pool, &login->env, pool_string(&login->pool, at));
    return at && at < end;
}

static void refresh(struct login_env *login)
{
    pool_free(&login->pool);
    /* A start-up file may swap an interactive shell for tmux or zsh, which ignores our command. */
    if (!login->ask_shell || (!ask(login, "-lic") && !ask(login, "-lc")))
        login->env = env_own_list(&login->pool);
}

struct strings login_env_get(struct login_env *login, struct pool *pool)
{
    uint64_t stamp = login->ask_shell ? stamp_start_up_files() : 0;
    HOLD(&login->lock);
    if (login->env.count == 0 || stamp != login->files_stamp)
        refresh(login);
    login->files_stamp = stamp;
    struct strings copy = {0};
    for (size_t i = 0; i < login->env.count; i++)
        strings_add(pool, &copy, pool_string(pool, login->env.items[i]));
    return copy;
}

void login_env_forget(struct login_env *login)
{
    HOLD(&login->lock);
    login->env.count = 0;
}
