#define _GNU_SOURCE
#include "agent/host/usage.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/clock.h"
#include "common/text.h"

static char *read_or_empty(struct pool *pool, const char *path)
{
    AUTO(buf_free) struct buf contents = {0};
    struct dt_err ignored;
    file_read(path, MIB, &contents, &ignored);
    return pool_string(pool, buf_text(&contents));
}

static double number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    char *end = NULL;
    double value = at ? strtod(at + strlen(label), &end) : NAN;
    return at && end == at + strlen(label) ? NAN : value;
}

static void read_columns(const char *text, double *columns, size_t count)
{
    for (char *end; count--; text = end)
        *columns++ = strtod(text, &end);
}

static void read_traffic(struct pool *pool, struct usage_counters *now)
{
    double columns[9];
    char *rest = read_or_empty(pool, "/proc/net/dev");
    if (*rest)
        now->received = now->sent = 0;
    for (char *line; (line = text_split(&rest, '\n'));) {
        if (text_equal(text_trim(text_split(&line, ':')), "lo") || !line)
            continue;
        read_columns(line, columns, 9);
        now->received += columns[0];
        now->sent += columns[8];
    }
}

struct usage_counters usage_read_counters(void)
{
    AUTO(pool_free) struct pool pool = {0};
    struct usage_counters now = {clock_ms(), NAN, NAN, NAN, NAN};
    double columns[8];
    const char *cpu = text_after(read_or_empty(&pool, "/proc/stat"), "cpu ");
    if (cpu) {
        read_columns(cpu, columns, 8);
        now.cpu_total = 0;
        for (size_t i = 0; i < 8; i++)
            now.cpu_total += columns[i];
        now.cpu_busy = now.cpu_total - columns[3] - columns[4]; /* idle and iowait */
    }
    read_traffic(&pool, &now);
    return now;
}

double usage_sent_bytes(void)
{
    AUTO(pool_free) struct pool pool = {0};
    struct usage_counters now = {.sent = NAN};
    read_traffic(&pool, &now);
    return now.sent;
}

void usage_init(struct usage *usage)
{
    monitor_init(&usage->lock);
    usage->first = usage_read_counters();
    for (size_t i = 0; i < USAGE_SAMPLES; i++)
        usage->samples[i] = usage->first;
}

void usage_sample(struct usage *usage)
{
    struct usage_counters now = usage_read_counters();
    HOLD(&usage->lock);
    usage->samples[usage->sample_count++ % USAGE_SAMPLES] = now;
}

/* In a container /proc/meminfo describes the whole host, and the cgroup what we may use. */
static void report_memory(struct pool *pool, Dt__Host *host)
{
    static const struct {
        const char *limit, *used, *details;
    } cgroups[] = {
        {"memory.max", "memory.current", "memory.stat"},
        {"memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"},
    };
    const char *meminfo = read_or_empty(pool, "/proc/meminfo"), *root = "/sys/fs/cgroup";
    host->memory_total_mib = number_after(meminfo, "MemTotal:") / KIB;
    host->memory_used_mib = host->memory_total_mib - number_after(meminfo, "MemAvailable:") / KIB;
    for (size_t i = 0; i < COUNT_OF(cgroups); i++) {
        double limit =
            number_after(read_or_empty(pool, path_join(pool, root, cgroups[i].limit)), "");
        if (!(limit / MIB < host->memory_total_mib))
            continue;
        double used = number_after(read_or_empty(pool, path_join(pool, root, cgroups[i].used)), "");
        const char *details = read_or_empty(pool, path_join(pool, root, cgroups[i].details));
        host->memory_total_mib = limit / MIB;
        host->memory_used_mib = (used - number_after(details, "inactive_file ")) / MIB;
    }
}

static double ratio(double part, double whole)
{
    return whole > 0 && part >= 0 ? part / whole : NAN;
}

static Dt__Traffic *report_traffic(const struct usage *usage, const struct usage_counters *now,
                                   struct pool *pool)
{
    const struct usage_counters *then = &usage->samples[usage->sample_count % USAGE_SAMPLES];
    double seconds = (double)(now->at - then->at) / 1000;
    Dt__Traffic *traffic = NEW_MESSAGE(pool, traffic);
    traffic->received_bytes = ratio(now->received - usage->first.received, 1);
    traffic->sent_bytes = ratio(now->sent - usage->first.sent, 1);
    traffic->received_bytes_per_s = ratio(now->received - then->received, seconds);
    traffic->sent_bytes_per_s = ratio(now->sent - then->sent, seconds);
    return traffic;
}

Dt__Host *usage_report(struct usage *usage, struct pool *pool, const char *workspace)
{
    Dt__Host *host = NEW_MESSAGE(pool, host);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        host->cpus = (uint32_t)CPU_COUNT(&allowed);
    report_memory(pool, host);
    struct statvfs disk;
    bool known = statvfs(workspace, &disk) == 0;
    host->disk_total_mib = known ? (double)disk.f_blocks * (double)disk.f_frsize / MIB : NAN;
    host->disk_free_mib = known ? (double)disk.f_bavail * (double)disk.f_frsize / MIB : NAN;

    struct usage_counters now = usage_read_counters();
    HOLD(&usage->lock);
    const struct usage_counters *then =
        &usage->samples[(usage->sample_count + USAGE_SAMPLES - 2) % USAGE_SAMPLES];
    double seconds = (double)(now.at - then->at) / 1000;
    host->cpu_percent = 100 * ratio(now.cpu_busy - then->cpu_busy, now.cpu_total - then->cpu_total);
    host->received_bytes_per_s = ratio(now.received - then->received, seconds);
    host->sent_bytes_per_s = ratio(now.sent - then->sent, seconds);
    host->traffic = report_traffic(usage, &now, pool);
    return host;
}

Dt__Traffic *usage_traffic(struct usage *usage, struct pool *pool)
{
    struct usage_counters now = usage_read_counters();
    HOLD(&usage->lock);
    return report_traffic(usage, &now, pool);
}
