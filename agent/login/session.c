/* The shell writes to a terminal, as start-up files often ask before they hand over to zsh. It
 * never reads from one, so no question waits and tmux cannot attach to the user's sessions. */
#define _GNU_SOURCE
#include "agent/login/session.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/login/dialect.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/spawn.h"
#include "common/text.h"

#define PATIENCE_MS SECONDS(20)
#define PATIENCE_AFTER_A_HANG_MS SECONDS(3)
#define LOOK_MS 2
#define ANSWER_LIMIT (64 * MIB)
#define USUAL_TERMINAL "TERM=xterm-256color"
#define OWN_VARIABLES "DTRAIN_LOGIN_"

enum {
    HAND_OVER_LIMIT = 3,
    QUESTION_LIMIT = 20 /* so many empty lines come before a typed command */
};

enum manner {
    PLAINLY,
    WATCHED, /* for start-up files that hand over to another program, or exit */
    NOT_INTERACTIVE,
};

/* Start-up files that start a multiplexer pass over that inside one, and go on to their end.
 * TMUX names no socket, since tmux would delete whatever is at that path to put its own there. */
static const char *const as_in_a_pane[] = {"TMUX=,0,0", "STY=0.dtrain", "ZELLIJ=0", "TERM=screen"};

struct outcome {
    bool has_told, was_typed_to, hung;
    struct answer told;  /* by the shell that was started */
    struct answer typed; /* by whichever shell came to read stdin */
};

int session_tell(const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf functions = {0};
    AUTO(buf_free) struct buf bytes = {0};
    struct answer answer = answer_own(&pool);
    for (ssize_t got; (got = read(STDIN_FILENO, buf_reserve(&functions, 64 * KIB), 64 * KIB)) > 0;)
        functions.len += (size_t)got;
    answer.functions = buf_text(&functions);
    const char *shell = path_real(&pool, pool_printf(&pool, "/proc/%d/exe", (int)getppid()));
    answer.shell = shell ? shell : "";
    answer_write(&answer, &bytes);
    return file_replace(path, bytes.data, bytes.len, 0600, SURVIVES_CRASH, &(struct dt_err){0}) < 0;
}

static const char *put_file(const struct session *session, const char *name, const char *text)
{
    const char *path = path_join(session->pool, session->folder, name);
    file_replace(path, text, strlen(text), 0600, SURVIVES_CRASH, &(struct dt_err){0});
    return path;
}

/* Every shell understands this line. Only a csh's aliases are of use. */
static const char *typed_lines(const struct session *session)
{
    struct pool *pool = session->pool;
    char *empty_lines = memset(pool_alloc(pool, QUESTION_LIMIT + 1), '\n', QUESTION_LIMIT);
    return pool_printf(pool, "%s unset savehist HISTFILE; alias | %s " TELL_LOGIN_COMMAND " %s\n",
                       empty_lines, text_shell_quote(pool, session->agent),
                       text_shell_quote(pool, path_join(pool, session->folder, "typed")));
}

static void add_arguments(const struct session *session, const char *shell, enum manner manner,
                          struct strings *argv, struct strings *env)
{
    struct pool *pool = session->pool;
    enum dialect dialect = dialect_of(shell);
    const char *watch = manner == WATCHED ? dialect_watching_script(dialect) : NULL;
    bool has_rcfile = watch && dialect == DIALECT_BASH;
    /* The dash is how sshd asks for a login. tcsh takes no other flag beside -l. */
    bool is_login = session->reads_profile && !has_rcfile;
    strings_add(pool, argv, pool_printf(pool, "%s%s", is_login ? "-" : "", path_base(shell)));
    if (has_rcfile) {
        STRINGS_ADD(pool, argv, "--rcfile", put_file(session, "watch", watch));
        env_set(pool, env, OWN_VARIABLES "READS_PROFILE", "%s", session->reads_profile ? "1" : "");
    } else if (watch) {
        const char *users = env_get(env, "ZDOTDIR");
        put_file(session, ".zshenv", watch);
        env_set(pool, env, OWN_VARIABLES "ZDOTDIR", "%s", users ? users : "");
        env_set(pool, env, "ZDOTDIR", "%s", session->folder);
    }
    if (manner != NOT_INTERACTIVE)
        strings_add(pool, argv, "-i");
    else if (is_login && dialect == DIALECT_BASH)
        strings_add(pool, argv, "-l"); /* which is all that some builds go by */
    if (dialect == DIALECT_CSH && manner != NOT_INTERACTIVE)
        return;
    const char *script = put_file(session, "tell", dialect_telling_script(dialect));
    bool says_source = dialect == DIALECT_FISH || dialect == DIALECT_CSH;
    STRINGS_ADD(
        pool, argv, "-c",
        pool_printf(pool, "%s %s", says_source ? "source" : ".", text_shell_quote(pool, script)));
}

/* Returns the end to write to, or -1 where there are no terminals. */
static int open_terminal(int *screen)
{
    char name[64];
    *screen = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (*screen < 0 || unlockpt(*screen) < 0 || ptsname_r(*screen, name, sizeof name) != 0)
        return -1;
    return open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
}

/* Drops what it prints. Returns false if it had to be killed. */
static bool wait_for_shell(pid_t pid, int screen, int64_t deadline)
{
    while (waitpid(pid, NULL, WNOHANG) == 0) {
        char dropped[4096];
        if (clock_left(deadline) == 0) {
            kill(-pid, SIGKILL);
            return false;
        }
        if (read(screen, dropped, sizeof dropped) <= 0)
            clock_sleep(LOOK_MS);
    }
    return true;
}

static void take_back(struct pool *pool, struct strings *env, const struct strings *start,
                      enum manner manner)
{
    for (size_t i = 0; manner == WATCHED && i < COUNT_OF(as_in_a_pane); i++) {
        const char *name = pool_copy(pool, as_in_a_pane[i], env_name_length(as_in_a_pane[i]));
        if (env_get(start, name))
            env_set(pool, env, name, "%s", env_get(start, name));
    }
    struct strings kept = {0};
    for (size_t i = 0; i < env->count; i++) {
        bool is_ours =
            text_after(env->items[i], OWN_VARIABLES) || text_equal(env->items[i], USUAL_TERMINAL);
        for (size_t k = 0; manner == WATCHED && k < COUNT_OF(as_in_a_pane); k++)
            is_ours |= text_equal(env->items[i], as_in_a_pane[k]);
        if (!is_ours || strings_contain(start, env->items[i]))
            strings_add(pool, &kept, env->items[i]);
    }
    *env = kept;
}

static bool take_answer(const struct session *session, const char *name, struct answer *answer)
{
    AUTO(buf_free) struct buf bytes = {0};
    const char *path = path_join(session->pool, session->folder, name);
    bool is_there = file_read(path, ANSWER_LIMIT, &bytes, &(struct dt_err){0}) == 0;
    unlink(path);
    return is_there && answer_read(session->pool, &bytes, answer);
}

static struct outcome start_shell(const struct session *session, const char *shell,
                                  const struct answer *start, enum manner manner,
                                  int64_t patience_ms)
{
    struct pool *pool = session->pool;
    struct strings argv = {0}, env = {0};
    strings_add_all(pool, &env, start->env.items, start->env.count);
    env_set(pool, &env, OWN_VARIABLES "AGENT", "%s", session->agent);
    env_set(pool, &env, OWN_VARIABLES "FOLDER", "%s", session->folder);
    if (!env_get(&env, "TERM")) /* start-up files often leave early on a dumb terminal */
        env_put(pool, &env, USUAL_TERMINAL);
    if (manner == WATCHED)
        env_put_all(pool, &env, (char *const *)as_in_a_pane, COUNT_OF(as_in_a_pane));
    add_arguments(session, shell, manner, &argv, &env);

    /* Nothing is typed without need, as a start-up file might take it for a password. */
    bool is_csh = dialect_of(shell) == DIALECT_CSH;
    bool types = manner == WATCHED || (manner == PLAINLY && is_csh);
    const char *input_path = put_file(session, "input", types ? typed_lines(session) : "");
    AUTO(io_close) int input = open(input_path, O_RDONLY | O_CLOEXEC);
    AUTO(io_close) int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO(io_close) int screen = -1;
    /* A csh would read from the terminal that it writes to. */
    AUTO(io_close) int terminal = manner == NOT_INTERACTIVE || is_csh ? -1 : open_terminal(&screen);
    int fds[] = {input, terminal >= 0 ? terminal : nowhere, nowhere};
    pid_t pid = spawn(&(struct spawn_spec){argv.items, shell, env.items, fds, COUNT_OF(fds), true},
                      &(struct dt_err){0});

    struct outcome outcome = {0};
    outcome.hung = pid > 0 && !wait_for_shell(pid, screen, clock_after(patience_ms));
    outcome.has_told = take_answer(session, "told", &outcome.told);
    outcome.was_typed_to = take_answer(session, "typed", &outcome.typed);
    take_back(pool, &outcome.told.env, &start->env, manner);
    take_back(pool, &outcome.typed.env, &start->env, manner);
    const char *real = path_real(pool, shell), *reader = outcome.typed.shell;
    if (is_csh && outcome.was_typed_to && (!*reader || (real && text_equal(real, reader))))
        return (struct outcome){.has_told = true, .told = outcome.typed};
    return outcome;
}

static struct outcome ask_in_every_manner(const struct session *session, const char *shell,
                                          const struct answer *start)
{
    struct outcome first = start_shell(session, shell, start, PLAINLY, PATIENCE_MS);
    if (first.has_told || first.was_typed_to)
        return first;
    struct outcome next = start_shell(session, shell, start, WATCHED,
                                      first.hung ? PATIENCE_AFTER_A_HANG_MS : PATIENCE_MS);
    if (next.has_told || next.was_typed_to)
        return next;
    next = start_shell(session, shell, start, NOT_INTERACTIVE, PATIENCE_MS);
    if (!next.has_told)
        next.told = *start;
    next.told.problem = pool_printf(
        session->pool, "the start-up files of %s %s, so programs lack what they %s; try `%s -i`",
        shell, first.hung ? "do not finish" : "end the shell",
        next.has_told ? "set only for an interactive shell" : "set", path_base(shell));
    next.has_told = true;
    return next;
}

struct answer session_run(const struct session *first, const char *shell, struct answer start)
{
    struct session session = *first;
    AUTO(buf_free) struct buf functions = {0};
    struct answer state = start;
    for (int hand_overs = 0; *shell && hand_overs <= HAND_OVER_LIMIT; hand_overs++) {
        traits_adopt(&state.traits);
        state.functions = "";
        struct outcome outcome = ask_in_every_manner(&session, shell, &state);
        if (outcome.has_told)
            dialect_add_functions(shell, outcome.told.functions, &functions);
        /* A shell that reads a file is not interactive, so it is started again as one that is. */
        state = outcome.was_typed_to ? outcome.typed : outcome.told;
        shell = outcome.was_typed_to ? state.shell : "";
        session.reads_profile = false;
    }
    state.functions = pool_string(session.pool, buf_text(&functions));
    return state;
}
