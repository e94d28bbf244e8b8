/* The end of the job's log, from a `dtrain logs -f` of our own, which knows how to merge nodes, to
 * follow replacements and to read a platform. */
#include "coordinator/watch/internal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/io.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/submit/target.h"
#include "coordinator/ui/say.h"

#define RETRY_MS SECONDS(5)
#define FIRST_LINES "1000"

enum {
    LINE_SHOWN = 2000
};

static atomic_int reader;

void live_view_stop(void)
{
    int pid = atomic_exchange(&reader, -1);
    if (pid > 0)
        kill(-pid, SIGTERM);
}

void live_view_exit(const struct dt_err *failure)
{
    live_view_stop();
    if (failure)
        say_error(failure);
    fflush(stdout);
    _exit(failure != NULL);
}

static char **command(struct pool *pool, struct live_view *view)
{
    struct strings argv = {0};
    const struct platform *platform = view->platform;
    STRINGS_ADD(pool, &argv, view->program, "logs", "--follow", "--json", "--tail", FIRST_LINES,
                "--cluster", view->cluster, "--provider", view->provider);
    if (!platform)
        return argv.items;
    strings_add(pool, &argv, pool_printf(pool, "--job=%s", view->job_id));
    target_add_words(pool, &platform->target, &argv);
    return argv.items;
}

/* The last reader's lines stay until this one has some. */
static void keep_line(struct live_view *view, const char *text, bool is_first)
{
    AUTO(pool_free) struct pool pool = {0};
    cJSON *line = cJSON_Parse(text);
    if (!line)
        return;
    cJSON_ReplaceItemInObjectCaseSensitive(
        line, "line",
        cJSON_CreateString(text_shorten(&pool, json_text(line, "line", ""), LINE_SHOWN)));
    HOLD(&view->lock);
    view->generation += is_first;
    view->line_count = is_first ? 0 : view->line_count;
    cJSON **slot = &view->lines[view->line_count++ % LOG_LINES];
    json_free(slot);
    *slot = line;
}

/* Returns whether the log was read to its end. */
static bool read_log(struct live_view *view, char **argv)
{
    int ends[2], none = 0;
    AUTO(io_close) int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0 || io_pipe(ends) < 0)
        return false;
    pid_t pid = spawn(&(struct spawn_spec){argv, .fds = (int[]){nothing, ends[1], nothing},
                                           .fd_count = 3, .new_session = true},
                      &(struct dt_err){0});
    io_close(&ends[1]);
    if (pid > 0 && !atomic_compare_exchange_strong(&reader, &none, pid))
        kill(pid, SIGTERM);
    FILE *lines = fdopen(ends[0], "r");
    char *text = NULL;
    size_t room = 0;
    for (bool is_first = true; lines && getline(&text, &room, lines) > 0; is_first = false)
        keep_line(view, text, is_first);
    free(text);
    if (lines)
        fclose(lines);
    else
        io_close(&ends[0]);
    atomic_compare_exchange_strong(&reader, &(int){pid}, 0);
    return pid > 0 && spawn_wait(pid, clock_after(RETRY_MS)) == 0;
}

void *log_tail_run(void *argument)
{
    struct live_view *view = argument;
    char finished[sizeof view->job_id] = "", job_id[sizeof finished];
    for (;;) {
        AUTO(pool_free) struct pool pool = {0};
        monitor_lock(&view->lock);
        while (text_equal(view->job_id, finished))
            monitor_wait(&view->lock, NEVER);
        text_copy(job_id, sizeof job_id, view->job_id);
        char **argv = command(&pool, view);
        monitor_unlock(&view->lock);
        if (read_log(view, argv))
            text_copy(finished, sizeof finished, job_id);
        else
            clock_sleep(RETRY_MS);
    }
    return NULL;
}

cJSON *live_view_log(struct live_view *view, uint64_t from, size_t most)
{
    HOLD(&view->lock);
    uint64_t count = view->line_count;
    cJSON *json = cJSON_CreateObject(), *lines = cJSON_AddArrayToObject(json, "lines");
    for (uint64_t at = MAX(from, count - MIN(count, MIN(most, LOG_LINES))); at < count; at++)
        cJSON_AddItemToArray(lines, cJSON_Duplicate(view->lines[at % LOG_LINES], true));
    json_add_number(json, "next", (double)count);
    json_add_number(json, "generation", (double)view->generation);
    return json;
}
