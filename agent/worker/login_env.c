#include "agent/worker/login_env.h"

#include "agent/login/answer.h"
#include "agent/worker/proc.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/thread.h"

#define ASKING_TIMEOUT_MS MINUTES(2) /* beyond its own patience with each shell */

struct login_env {
    enum login_need need;
    const char *state_folder;
    struct monitor lock;
    struct pool pool;
    bool is_known;
    struct answer answer;
    uint64_t files_stamp;
};

struct login_env *login_env_new(enum login_need need, const char *state_folder)
{
    struct login_env *login = xcalloc(1, sizeof *login);
    bool was_typed = env_own("SHELL");
    login->need = need == LOGIN_FUNCTIONS && !was_typed ? LOGIN_NOTHING : need;
    login->state_folder = state_folder;
    monitor_init(&login->lock);
    return login;
}

static uint64_t stamp_start_up_files(void)
{
    static const char *const names[] = {
        ".bashrc",       ".bash_profile",    ".bash_login",
        ".bash_aliases", ".profile",         ".zshrc",
        ".zprofile",     ".zshenv",          ".zlogin",
        ".cshrc",        ".tcshrc",          ".login",
        "/etc/profile",  "/etc/profile.d",   "/etc/bash.bashrc",
        "/etc/bashrc",   "/etc/environment", ".config/fish/config.fish",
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

static struct strings without_marker(struct pool *pool, struct strings env)
{
    struct strings kept = {0};
    for (size_t i = 0; i < env.count; i++)
        if (!text_after(env.items[i], MARKER_VARIABLE "="))
            strings_add(pool, &kept, env.items[i]);
    return kept;
}

static void refresh(struct login_env *login)
{
    struct pool *pool = &login->pool;
    pool_free(pool);
    login->answer = (struct answer){.problem = "", .env = env_own_list(pool)};
    if (login->need == LOGIN_NOTHING)
        return;
    struct process_spec spec = {.env = login->answer.env,
                                .folder = "/",
                                .separate_errors = true,
                                .has_agents_traits = true};
    STRINGS_ADD(pool, &spec.argv, process_agent_path(), ASK_LOGIN_COMMAND,
                pool_printf(pool, "%d", login->need),
                path_join(pool, login->state_folder, "login.bash"));
    AUTO(buf_free) struct buf output = {0};
    struct ending ending;
    process_set_capture(&spec, ASKING_TIMEOUT_MS, &output, &ending);
    if (answer_read(pool, &output, &login->answer))
        process_set_traits(&login->answer.traits);
    else
        login->answer.problem = "no login shell could be asked, so programs lack what it sets";
    login->answer.env = without_marker(pool, login->answer.env);
}

struct strings login_env_get(struct login_env *login, struct pool *pool)
{
    uint64_t stamp = login->need == LOGIN_NOTHING ? 0 : stamp_start_up_files();
    HOLD(&login->lock);
    if (!login->is_known || stamp != login->files_stamp)
        refresh(login);
    login->is_known = true;
    login->files_stamp = stamp;
    struct strings copy = {0};
    for (size_t i = 0; i < login->answer.env.count; i++)
        strings_add(pool, &copy, pool_string(pool, login->answer.env.items[i]));
    return copy;
}

const char *login_env_problem(struct login_env *login, struct pool *pool)
{
    HOLD(&login->lock);
    const char *problem = login->answer.problem;
    return problem && *problem ? pool_string(pool, problem) : NULL;
}

void login_env_forget(struct login_env *login)
{
    HOLD(&login->lock);
    login->is_known = false;
}
