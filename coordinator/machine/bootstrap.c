#include "coordinator/machine/bootstrap.h"

#include <string.h>

#include "common/clock.h"
#include "common/net.h"
#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/machine/shell.h"
#include "proto/enrolment.h"
#include "proto/rpc.h"
#include "proto/stream_link.h"
#include "proto/token.h"

/* Printed by the script itself, with `uname -sm`, when the agent is absent or cannot run. */
#define REPLY_MISSING "missing"
#define SAY_MISSING "echo \"" REPLY_MARKER REPLY_MISSING " $(uname -sm)\""
#define UPLOAD_PATIENCE_MS MINUTES(5) /* ssh buffers the whole agent, then seems to do nothing */
#define STOP_PATIENCE_MS SECONDS(60)

static char *agent_command(struct pool *pool, const struct machine *machine, const char *command,
                           const struct strings *words)
{
    struct strings argv = {0};
    STRINGS_ADD(pool, &argv, machine->agent_path, command, "--state", machine->state_folder);
    strings_add_all(pool, &argv, words->items, words->count);
    for (size_t i = 0; i < argv.count; i++)
        argv.items[i] = text_shell_quote(pool, argv.items[i]);
    return strings_join(pool, &argv, " ");
}

char *bootstrap_script(struct pool *pool, const struct machine *machine, const char *command,
                       const struct strings *words)
{
    /* Exit code 1 is the agent's own refusal. Any other failure says that it is unusable. */
    return pool_printf(pool,
                       "cd 2>/dev/null; %s; case $? in 0) ;; 1) exit 1;; "
                       "*) " SAY_MISSING ";; esac",
                       agent_command(pool, machine, command, words));
}

/* The file takes its name only when all of it has arrived. Hosts that share a home install at once,
 * and none replaces the same bytes that another may have begun to run. */
static char *install_script(struct pool *pool, const struct machine *machine, size_t size,
                            const char *then)
{
    const char *path = text_shell_quote(pool, machine->agent_path);
    const char *draft = pool_printf(pool, "%s.%s", path, text_random_hex(pool, 4));
    return pool_printf(
        pool,
        "cd 2>/dev/null; if (umask 077; mkdir -p %s && cat >%s) && "
        "[ $(wc -c <%s) -eq %zu ] && chmod 700 %s && "
        "{ { ln %s %s || { [ -x %s ] && cmp -s %s %s; }; } 2>/dev/null || mv -f %s %s; }; "
        "then rm -f %s; %s; else rm -f %s; exit 1; fi",
        text_shell_quote(pool, path_parent(pool, machine->agent_path)), draft, draft, size, draft,
        draft, path, path, draft, path, draft, path, draft, then, draft);
}

struct conversation {
    struct pool *pool;
    const struct machine *machine;
    size_t *route;
    struct captured result;
};

static void conversation_free(struct conversation *talk)
{
    captured_free(&talk->result);
}

static const char *ask(struct conversation *talk, const char *script, const void *input,
                       size_t input_size, int64_t patience_ms, struct dt_err *err)
{
    if (shell_run(talk->machine, talk->route, script, input, input_size, patience_ms, &talk->result,
                  err) < 0)
        return NULL;
    const char *reply = reply_find(talk->pool, &talk->result.output);
    if (!reply) {
        bool silent = talk->result.errors.len == 0;
        shell_explain(&talk->result.errors, err);
        dt_err_set(err, DT_EFAILED, NULL, "%s",
                   silent ? "its login shell ended without running our command" : err->msg);
    }
    return reply;
}

static const struct agent_binary *fitting_agent(const char *reply, struct dt_err *err)
{
    const char *platform = text_after(reply, REPLY_MISSING " ");
    return agent_binary_for(platform ? platform : "an unknown system", err);
}

static const char *install(struct conversation *talk, const char *reply, const char *then,
                           struct dt_err *err)
{
    const struct agent_binary *agent = fitting_agent(reply, err);
    if (!agent)
        return NULL;
    reply = ask(talk, install_script(talk->pool, talk->machine, agent->size, then), agent->data,
                agent->size, UPLOAD_PATIENCE_MS, err);
    if (!reply || !text_after(reply, REPLY_MISSING))
        return reply;
    shell_explain(&talk->result.errors, err);
    dt_err_set(err, DT_EFAILED, "see whether its home folder is mounted noexec",
               "the agent was installed but cannot run: %s", err->msg);
    return NULL;
}

static Dt__Enrolment *enrol_by_token(struct pool *pool, const struct machine *machine,
                                     int64_t patience_ms, struct dt_err *err)
{
    int64_t deadline = clock_after(patience_ms);
    int fd = net_dial(machine->public_host, (int)machine->public_stream_port, deadline, err);
    AUTO(link_free)
    struct link *link =
        fd < 0 ? NULL
               : stream_link_open(fd, ROLE_ENROLLER, token_enrolling_key(pool, machine->token), "",
                                  deadline, err);
    if (fd >= 0 && !link)
        dt_err_set(err, DT_EDENIED, NULL,
                   "no agent there was started with --token and this " TOKEN_VARIABLE);
    Dt__Enrolment *enrolment =
        link && rpc_greet(link, pool, deadline, err)
            ? rpc_unary(link, "Enrol", &(Dt__Empty)DT__EMPTY__INIT, pool, deadline, err)
            : NULL;
    return enrolment && enrolment_check(enrolment, err) == 0 ? enrolment : NULL;
}

static Dt__Enrolment *fail_for_no_agent(enum effort effort, struct dt_err *err)
{
    dt_err_set(err, DT_ENOTFOUND, NULL, "its agent %s",
               effort == ONLY_LOOK ? "is not running" : "has been removed");
    return NULL;
}

Dt__Enrolment *bootstrap_enrol(struct pool *pool, const struct machine *machine, size_t *route,
                               enum effort effort, int64_t patience_ms, struct dt_err *err)
{
    if (machine->token)
        return enrol_by_token(pool, machine, patience_ms, err);
    struct strings flags = {0};
    if (effort != ONLY_LOOK)
        strings_add_all(pool, &flags, machine->agent_flags.items, machine->agent_flags.count);
    if (effort == RESTART_ONLY || effort == REINSTALL_IF_KNOWN)
        strings_add(pool, &flags, "--if-known");
    if (effort == UPGRADE_IF_IDLE)
        STRINGS_ADD(pool, &flags, "--expect-build", agent_binary_builds());
    const char *script =
        bootstrap_script(pool, machine, effort == ONLY_LOOK ? "enrol" : "start", &flags);

    AUTO(conversation_free) struct conversation talk = {pool, machine, route, {{0}, {0}, 0}};
    if (effort != ONLY_LOOK && machine->before_start)
        script = pool_printf(pool, "cd; %s; %s", machine->before_start, script);
    const char *reply = ask(&talk, script, NULL, 0, patience_ms, err);
    if (!reply)
        return NULL;
    bool unusable = text_after(reply, REPLY_MISSING) || text_equal(reply, REPLY_OUTDATED);
    if (effort <= RESTART_ONLY && unusable)
        return fail_for_no_agent(effort, err);
    if (text_equal(reply, REPLY_OUTDATED)) {
        if (!(reply = ask(&talk, SAY_MISSING, NULL, 0, patience_ms, err)))
            return NULL;
        if (effort == UPGRADE_IF_IDLE && !fitting_agent(reply, err)) /* the one there will do */
            return bootstrap_enrol(pool, machine, route, START_IF_STOPPED, patience_ms, err);
    }
    if (unusable && !(reply = install(&talk, reply, script, err)))
        return NULL;
    if (text_equal(reply, REPLY_NOT_RUNNING))
        return fail_for_no_agent(effort, err);
    return enrolment_parse(pool, reply, err);
}

int bootstrap_stop(const struct machine *machine, enum leftovers leftovers, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings flags = {0};
    if (leftovers == FORGET_STATE)
        strings_add(&pool, &flags, "--forget");
    /* An agent may still be running after its file has been deleted. */
    const char *script = pool_printf(
        &pool, "cd 2>/dev/null; if [ -d %s ]; then %s; else echo " REPLY_MARKER REPLY_DONE "; fi",
        text_shell_quote(&pool, machine->state_folder),
        bootstrap_script(&pool, machine, "stop", &flags));
    size_t route = 0;
    AUTO(conversation_free) struct conversation talk = {&pool, machine, &route, {{0}, {0}, 0}};
    const char *reply = ask(&talk, script, NULL, 0, STOP_PATIENCE_MS, err);
    if (reply && text_after(reply, REPLY_MISSING))
        reply = install(&talk, reply, script, err);
    return reply ? 0 : -1;
}

const char *bootstrap_login_script(struct pool *pool, const struct machine *machine,
                                   const char *folder, const char *command, struct dt_err *err)
{
    const char *check = bootstrap_script(pool, machine, "login", &(struct strings){0});
    size_t route = 0;
    AUTO(conversation_free) struct conversation talk = {pool, machine, &route, {{0}, {0}, 0}};
    const char *reply = ask(&talk, check, NULL, 0, STOP_PATIENCE_MS, err);
    if (!reply || (text_after(reply, REPLY_MISSING) && !install(&talk, reply, check, err)))
        return NULL;
    return pool_printf(
        pool, "cd; %s; cd %s 2>/dev/null; exec ~/%s login --state ~/%s %s-- %s",
        machine->before_start ? machine->before_start : ":", text_shell_quote(pool, folder),
        text_shell_quote(pool, machine->agent_path), text_shell_quote(pool, machine->state_folder),
        machine->ssh_route_count ? "--login-env " : "", text_shell_quote(pool, command));
}
