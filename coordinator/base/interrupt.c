#include "coordinator/base/interrupt.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/thread.h"

#define ANSWER_MS SECONDS(20) /* nothing is replaced or destroyed meanwhile */

static struct wakeup interrupted = {-1, -1};
static atomic_int last_signal;
static char notice[256];

static void note_interrupt(int number)
{
    last_signal = number;
    wakeup_raise(&interrupted);
    io_write_all(STDERR_FILENO, notice, strlen(notice), 0);
}

static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
}

void interrupt_defer(const char *text)
{
    if (interrupted.read_fd < 0)
        wakeup_init(&interrupted);
    text_copy(notice, sizeof notice, text);
    catch_signals();
}

int interrupt_pause(int64_t pause_ms, struct dt_err *err)
{
    if (wakeup_wait(&interrupted, clock_after(pause_ms)))
        return dt_fail(err, DT_ECANCELLED, NULL, "interrupted");
    return 0;
}

int interrupt_take(void)
{
    int number = atomic_exchange(&last_signal, 0);
    if (number) {
        wakeup_clear(&interrupted);
        catch_signals();
    }
    return number;
}

char interrupt_ask(int number)
{
    if (number != SIGINT || !isatty(STDIN_FILENO))
        return 'd';
    char answer[64] = "";
    fputs("\n[d]etach and let it train, [s]top it and end the bill, or [c]ontinue? [c] ", stderr);
    if (io_wait(STDIN_FILENO, POLLIN, clock_after(ANSWER_MS)) < 0) {
        fputs("continuing\n", stderr);
        return 'c';
    }
    return (char)(fgets(answer, sizeof answer, stdin) ? tolower((unsigned char)*text_trim(answer))
                                                      : 'd');
}
