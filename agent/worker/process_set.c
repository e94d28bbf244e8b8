#include "agent/worker/process_set.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/worker/proc.h"
#include "agent/worker/subreaper.h"
#include "agent/worker/trickle.h"
#include "common/clock.h"
#include "common/io.h"

#define TICK_MS 250
#define OOM_SAMPLE_MS SECONDS(2)
#define READ_BYTES (64 * KIB)

enum {
    FDS_EACH = 3 /* stdout, stderr, the subreaper's socket */
};

struct hand {
    struct process process;
    bool ended;
};

struct process_set {
    const struct process_set_hooks *hooks;
    struct hand *hands;
    size_t count, alive;
    int64_t grace_given, subreapers_due;
    struct trickle trickle;
    bool naps;
    /* Two samples, so that the older always predates a kill that has just been reported. */
    int64_t oom_kills[2], oom_sampled_at;
};

int ending_exit_code(struct ending ending)
{
    if (ending.kind == NEVER_STARTED)
        return ending.value == ENOENT ? 127 : 126;
    return ending.kind == ENDED_BY_SIGNAL ? 128 + ending.value : ending.value;
}

static size_t read_output(struct process_set *set, size_t index, size_t stream)
{
    int *fd = &set->hands[index].process.outputs[stream];
    char data[READ_BYTES];
    ssize_t got = *fd < 0 ? 0 : read(*fd, data, sizeof data);
    if (got > 0)
        set->hooks->output(set->hooks->context, index, stream == 1, data, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        io_close(fd);
    return (size_t)MAX(got, 0);
}

/* Reads what is in the pipes now, and no more: a surviving child could write for ever. */
static void drain(struct process_set *set, size_t index)
{
    for (size_t stream = 0; stream < 2; stream++) {
        int waiting = 0;
        ioctl(set->hands[index].process.outputs[stream], FIONREAD, &waiting);
        for (size_t got = 1; waiting > 0 && got; waiting -= (int)got)
            got = read_output(set, index, stream);
    }
}

static void report_ending(struct process_set *set, size_t index, enum ending_kind kind, int value)
{
    struct ending ending = {kind, value, false};
    if (kind == ENDED_BY_SIGNAL && value == SIGKILL)
        ending.out_of_memory = proc_oom_kills() > set->oom_kills[0];
    set->hands[index].ended = true;
    if (set->hooks->ended)
        set->hooks->ended(set->hooks->context, index, ending);
}

static void read_news(struct process_set *set, size_t index)
{
    struct hand *hand = &set->hands[index];
    struct subreaper_news news;
    bool subreaper_gone = io_read_all(hand->process.socket, &news, sizeof news, NEVER) < 0;
    if (!subreaper_gone && news.kind == SUBREAPER_STARTED) {
        if (set->hooks->started)
            set->hooks->started(set->hooks->context, index, news.value);
        return;
    }
    if (!subreaper_gone && news.kind == SUBREAPER_SIGNALLED) {
        if (set->hooks->signalled)
            set->hooks->signalled(set->hooks->context);
        return;
    }
    drain(set, index);
    if (subreaper_gone) {
        process_finish(&hand->process);
        set->alive--;
        if (!hand->ended) /* the subreaper was killed, and the kernel killed the program with it */
            report_ending(set, index, ENDED_BY_SIGNAL, SIGKILL);
    } else if (news.kind == SUBREAPER_CANNOT_EXEC) {
        report_ending(set, index, NEVER_STARTED, news.value);
    } else if (WIFSIGNALED(news.value)) {
        report_ending(set, index, ENDED_BY_SIGNAL, WTERMSIG(news.value));
    } else {
        report_ending(set, index, ENDED_BY_EXIT, WEXITSTATUS(news.value));
    }
}

static void tick(struct process_set *set)
{
    if (clock_ms() - set->oom_sampled_at >= OOM_SAMPLE_MS) {
        set->oom_kills[0] = set->oom_kills[1];
        set->oom_kills[1] = proc_oom_kills();
        set->oom_sampled_at = clock_ms();
    }
    for (size_t i = 0; i < set->count && !clock_left(set->subreapers_due); i++)
        process_keep_awake(&set->hands[i].process);
    if (!clock_left(set->subreapers_due))
        set->subreapers_due = clock_after(TICK_MS);
    int64_t grace = set->hooks->tick ? set->hooks->tick(set->hooks->context) : KEEP_GOING;
    if (grace == KEEP_GOING || grace >= set->grace_given)
        return;
    set->grace_given = grace;
    for (size_t i = 0; i < set->count; i++)
        process_stop(&set->hands[i].process, grace);
}

static void await(const struct process_set *set, struct pollfd *entries, bool output_too,
                  int timeout_ms)
{
    size_t watched = set->count * FDS_EACH;
    for (size_t i = 0; i < set->count; i++) {
        const struct process *process = &set->hands[i].process;
        for (size_t stream = 0; stream < 2; stream++)
            entries[i * FDS_EACH + stream] =
                (struct pollfd){output_too ? process->outputs[stream] : -1, POLLIN, 0};
        entries[i * FDS_EACH + 2] = (struct pollfd){process->socket, POLLIN, 0};
    }
    bool may_be_woken = set->hooks->wake_fd && set->grace_given > 0;
    entries[watched] = (struct pollfd){may_be_woken ? set->hooks->wake_fd : -1, POLLIN, 0};
    poll(entries, watched + 1, timeout_ms);
}

static void watch(struct process_set *set, struct pollfd *entries)
{
    if (set->naps)
        await(set, entries, false, TRICKLE_NAP_MS);
    int64_t began_at = clock_ms();
    await(set, entries, true, TICK_MS);
    int64_t now = clock_ms();
    size_t bytes = 0;
    for (size_t at = 0; at < set->count * FDS_EACH; at++) {
        if (entries[at].revents && at % FDS_EACH == 2)
            read_news(set, at / FDS_EACH);
        else if (entries[at].revents)
            bytes += read_output(set, at / FDS_EACH, at % FDS_EACH);
    }
    set->naps =
        set->hooks->output_may_wait && trickle_step(&set->trickle, bytes, now - began_at, now);
}

void process_set_run(const struct process_spec *specs, size_t count,
                     const struct process_set_hooks *hooks)
{
    AUTO(pool_free) struct pool pool = {0};
    int64_t oom_kills = proc_oom_kills();
    struct process_set set = {
        .hooks = hooks,
        .hands = POOL_NEW(&pool, struct hand, count),
        .count = count,
        .grace_given = NEVER,
        .oom_kills = {oom_kills, oom_kills},
        .oom_sampled_at = clock_ms(),
    };
    for (size_t i = 0; i < count; i++) {
        struct dt_err err;
        if (process_start(&specs[i], &set.hands[i].process, &err) == 0) {
            set.alive++;
        } else {
            dt_err_print("dtrain-agent", &err);
            report_ending(&set, i, NEVER_STARTED, EAGAIN);
        }
    }
    struct pollfd *entries = POOL_NEW(&pool, struct pollfd, count * FDS_EACH + 1);
    while (set.alive) {
        tick(&set);
        watch(&set, entries);
    }
}

struct capture {
    struct buf *output;
    struct ending *ending;
    int64_t deadline;
    bool ended, late;
};

static void capture_output(void *context, size_t index, bool is_errors, const char *data,
                           size_t size)
{
    (void)index;
    struct capture *capture = context;
    if (!is_errors && capture->output->len < MIB)
        buf_add(capture->output, data, size);
}

static void capture_ended(void *context, size_t index, struct ending ending)
{
    (void)index;
    struct capture *capture = context;
    *capture->ending = ending;
    capture->ended = true;
}

static int64_t capture_tick(void *context)
{
    struct capture *capture = context;
    capture->late |= !capture->ended && clock_left(capture->deadline) == 0;
    return capture->late || capture->ended ? 0 : KEEP_GOING;
}

bool process_set_capture(const struct process_spec *spec, int64_t timeout_ms, struct buf *output,
                         struct ending *ending)
{
    struct capture capture = {output, ending, clock_after(timeout_ms), false, false};
    struct process_set_hooks hooks = {.context = &capture,
                                      .output = capture_output,
                                      .ended = capture_ended,
                                      .tick = capture_tick};
    process_set_run(spec, 1, &hooks);
    return !capture.late;
}
