#include "coordinator/interrupt.h"

#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/thread.h"

static struct wakeup interrupted = {-1, -1};

static void note_interrupt(int number)
{
    static const char text[] = "\ninterrupted: releasing what was rented. If you interrupt again, "
                               "run `dtrain destroy`.\n";
    (void)number;
    wakeup_raise(&interrupted);
    io_write_all(STDERR_FILENO, text, sizeof text - 1, 0);
}

void interrupt_defer(void)
{
    wakeup_init(&interrupted);
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
}

int interrupt_pause(int64_t pause_ms, struct dt_err *err)
{
    if (wakeup_wait(&interrupted, clock_after(pause_ms)))
        return dt_fail(err, DT_ECANCELLED, NULL, "interrupted");
    return 0;
}
