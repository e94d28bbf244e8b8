/* The signals that end the job. They are waited for, as PID 1 would never get them by default. */
#include "agent/run/internal.h"

#include <stdatomic.h>
#include <time.h>

#include "common/clock.h"
#include "common/text.h"

#define SHORTEST_PAUSE_MS 10
#define LONGEST_PAUSE_MS SECONDS(2)

static sigset_t handled;
static atomic_int first;

static int number_of(const char *name)
{
    static const struct {
        const char *name;
        int number;
    } known[] = {{"SIGTERM", SIGTERM}, {"SIGINT", SIGINT},   {"SIGHUP", SIGHUP},
                 {"SIGQUIT", SIGQUIT}, {"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2},
                 {"SIGALRM", SIGALRM}, {"SIGXCPU", SIGXCPU}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_equal(known[i].name, name))
            return known[i].number;
    return 0;
}

int signals_take_over(const struct run_flags *flags, struct dt_err *err)
{
    /* The usual four always are, or the agent would leave without tidying up. */
    char *rest = pool_printf(flags->pool, "SIGTERM,SIGINT,SIGHUP,SIGQUIT,%s",
                             flags->signals ? flags->signals : "");
    sigemptyset(&handled);
    for (char *name; (name = text_split(&rest, ','));) {
        name = text_trim(name);
        if (number_of(name))
            sigaddset(&handled, number_of(name));
        else if (*name)
            agent_say("%s in --signals-to-handle is not honoured", name);
    }
    /* As TERM, for a platform that signals the workers too: all else ignores this one. */
    if (flags->report_folder)
        sigaddset(&handled, SIGURG);
    return sigprocmask(SIG_BLOCK, &handled, NULL) < 0 ? dt_fail_errno(err, "cannot block signals")
                                                      : 0;
}

int signals_await(int64_t deadline)
{
    for (;;) {
        int64_t wait_ms = MIN(clock_left(deadline), MINUTES(60));
        int number = sigtimedwait(&handled, NULL,
                                  &(struct timespec){wait_ms / 1000, wait_ms % 1000 * 1000000});
        number = number == SIGURG ? SIGTERM : number;
        if (number > 0)
            atomic_compare_exchange_strong(&first, &(int){0}, number);
        if (number > 0 || !clock_left(deadline))
            return MAX(number, 0);
    }
}

int signals_first(void)
{
    return first;
}

int signals_back_off(int64_t began_at, struct dt_err *err)
{
    int64_t pause_ms = MIN(MAX((clock_ms() - began_at) / 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
    return signals_await(clock_after(pause_ms))
               ? dt_fail(err, DT_ECANCELLED, NULL, "stopped by a signal")
               : 0;
}
