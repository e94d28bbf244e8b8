#include "agent/run/console.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"

enum {
    BOTH_STREAMS = 3 /* as bits: 1 is stdout, and 2 stderr */
};

/* N for every local rank, or RANK:N,... */
static int read_streams(struct pool *pool, const char *flag, const char *text,
                        uint8_t streams[JOB_WORKER_LIMIT], struct dt_err *err)
{
    char *rest = pool_string(pool, text && *text ? text : "0");
    for (char *after; (after = text_split(&rest, ','));) {
        const char *before = text_trim(text_split(&after, ':'));
        int64_t rank = 0, chosen;
        if (!parse_count(after ? text_trim(after) : before, &chosen) || chosen > BOTH_STREAMS ||
            (after && !parse_count(before, &rank)))
            return dt_fail(err, DT_EUSAGE, NULL, "--%s takes 0 to 3, or RANK:N,..., not '%s'", flag,
                           text);
        if (rank < JOB_WORKER_LIMIT)
            memset(streams + rank, (int)chosen, after ? 1 : JOB_WORKER_LIMIT);
    }
    return 0;
}

static int read_filter(struct pool *pool, const char *text, bool shown[JOB_WORKER_LIMIT],
                       struct dt_err *err)
{
    char *rest = text && *text ? pool_string(pool, text) : NULL;
    memset(shown, !rest, JOB_WORKER_LIMIT);
    for (char *word; (word = text_split(&rest, ','));) {
        int64_t rank;
        if (!parse_count(text_trim(word), &rank))
            return dt_fail(err, DT_EUSAGE, NULL,
                           "--local-ranks-filter takes ranks such as 0,1, not '%s'", text);
        if (rank < JOB_WORKER_LIMIT)
            shown[rank] = true;
    }
    return 0;
}

int console_open(struct console *console, const struct run_flags *flags, const char *job_id,
                 struct dt_err *err)
{
    struct pool *pool = flags->pool;
    uint8_t redirected[JOB_WORKER_LIMIT] = {0}, teed[JOB_WORKER_LIMIT] = {0};
    bool shown[JOB_WORKER_LIMIT], has_files = false;
    if (read_streams(pool, "redirects", flags->redirects, redirected, err) < 0 ||
        read_streams(pool, "tee", flags->tee, teed, err) < 0 ||
        read_filter(pool, flags->ranks_filter, shown, err) < 0)
        return -1;
    bool keeps_files = !flags->log_dir || !text_equal(flags->log_dir, "/dev/null");
    for (size_t i = 0; i < COUNT_OF(console->outlets); i++) {
        size_t rank = i / 2, stream = 1 + i % 2;
        bool is_teed = teed[rank] & stream, is_redirected = is_teed || redirected[rank] & stream;
        console->outlets[i] =
            (struct outlet){is_redirected && keeps_files,
                            shown[rank] && (is_teed || !is_redirected), is_teed, .fd = -1};
        has_files = has_files || console->outlets[i].to_file;
    }
    console->role = flags->role ? flags->role : "default";
    console->prefix_template = flags->prefix_template && *flags->prefix_template
                                   ? flags->prefix_template
                                   : "[${role_name}${local_rank}]:";
    if (!has_files)
        return 0;
    const char *parent = flags->log_dir ? flags->log_dir : env_own_or("TMPDIR", "/tmp");
    console->folder = pool_printf(pool, "%s/%s_%s", parent, job_id, text_random_hex(pool, 4));
    if (folder_make(parent, 0777, err) < 0 || folder_make(console->folder, 0700, err) < 0)
        return -1;
    agent_say("the workers' output is kept in %s", console->folder);
    return 0;
}

static void write_to_file(struct console *console, const struct log_record *record)
{
    AUTO(pool_free) struct pool pool = {0};
    struct outlet *outlet = &console->outlets[record->source];
    for (size_t i = 0; i < COUNT_OF(console->outlets) && record->attempt != console->attempt; i++)
        io_close(&console->outlets[i].fd);
    console->attempt = record->attempt;
    const char *folder = pool_printf(&pool, "%s/attempt_%u/%d", console->folder,
                                     MAX(record->attempt, 1) - 1, record->source / 2);
    struct dt_err err;
    if (outlet->fd < 0 && folder_make(folder, 0777, &err) == 0)
        outlet->fd =
            open(path_join(&pool, folder, record->source % 2 ? "stderr.log" : "stdout.log"),
                 O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (outlet->fd >= 0 && io_write_all(outlet->fd, record->data, record->size, NEVER) == 0)
        return;
    dt_err_set_errno(&err, "cannot write in %s", folder);
    agent_say("%s; that output is shown instead", err.msg);
    outlet->to_file = false;
    outlet->to_console = true;
}

/* As Python's Template.safe_substitute() does, which leaves an unknown name as it is. */
static void add_prefix(const struct console *console, uint32_t first_rank, uint32_t local_rank,
                       struct buf *out)
{
    AUTO(pool_free) struct pool pool = {0};
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    struct strings values = {0};
    env_set(&pool, &values, "role_name", "%s", console->role);
    env_set(&pool, &values, "local_rank", "%u", local_rank);
    env_set(&pool, &values, "rank", "%u", first_rank + local_rank);
    env_set(&pool, &values, "hostname", "%s", host);
    for (const char *at = console->prefix_template; *at;) {
        bool is_braced = text_after(at, "${");
        const char *name = at + 1 + is_braced, *end = name + env_name_length(name);
        const char *value = *at == '$' && (!is_braced || *end == '}')
                                ? env_get(&values, pool_copy(&pool, name, (size_t)(end - name)))
                                : NULL;
        buf_add(out, value ? value : at, value ? strlen(value) : 1);
        at = value ? end + is_braced : at + (text_after(at, "$$") ? 2 : 1);
    }
}

static void add_with_prefixes(struct console *console, const struct log_record *record,
                              uint32_t first_rank, struct buf *out)
{
    struct outlet *outlet = &console->outlets[record->source];
    for (size_t at = 0, length; at < record->size; at += length) {
        const char *line = record->data + at, *end = memchr(line, '\n', record->size - at);
        length = end ? (size_t)(end - line) + 1 : record->size - at;
        if (!outlet->is_mid_line)
            add_prefix(console, first_rank, (uint32_t)record->source / 2, out);
        buf_add(out, line, length);
        outlet->is_mid_line = !end;
    }
}

void console_show(struct console *console, const struct log_record *record, uint32_t first_rank)
{
    if (record->source < 0) {
        fprintf(stderr, "dtrain-agent: %.*s", (int)record->size, record->data);
        return;
    }
    const struct outlet *outlet = &console->outlets[record->source];
    AUTO(buf_free) struct buf prefixed = {0};
    if (outlet->to_file)
        write_to_file(console, record);
    if (outlet->has_prefix)
        add_with_prefixes(console, record, first_rank, &prefixed);
    if (outlet->to_console)
        io_write_all(record->source % 2 ? STDERR_FILENO : STDOUT_FILENO,
                     outlet->has_prefix ? prefixed.data : record->data,
                     outlet->has_prefix ? prefixed.len : record->size, NEVER);
}
