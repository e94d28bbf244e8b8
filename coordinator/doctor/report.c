/* The report of a live check, which is meant to be posted in public. */
#include "coordinator/doctor/internal.h"

#include <string.h>
#include <sys/utsname.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/providers/registry.h"
#include "lib/job/redact.h"

static const char *replace_all(struct pool *pool, const char *text, const char *old,
                               const char *with)
{
    AUTO(buf_free) struct buf out = {0};
    for (const char *found; *old && (found = strstr(text, old)); text = found + strlen(old)) {
        buf_add(&out, text, (size_t)(found - text));
        buf_add_text(&out, with);
    }
    buf_add_text(&out, text);
    return pool_string(pool, buf_text(&out));
}

/* dtrain prints no key itself, but a provider's error may quote the request. */
static const char *without_secrets(struct pool *pool, const char *text)
{
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++) {
        struct strings keys =
            (*ops)->account_keys ? (*ops)->account_keys(pool) : (struct strings){0};
        for (size_t i = 0; i < keys.count; i++)
            text = replace_all(pool, text, keys.items[i], "***");
    }
    const char *home = env_own("HOME");
    if (home && strlen(home) > 1) /* it has the user's name */
        text = replace_all(pool, text, home, "~");
    return redact_named_values(pool, text, SOURCE_TEXT);
}

int live_write_report(const struct live_run *run, size_t first_live, const char *path,
                      struct dt_err *err)
{
    AUTO(buf_free) struct buf report = {0};
    struct utsname here;
    uname(&here);
    buf_printf(&report, "dtrain %s with the agents %s\non %s %s %s, renting from %s\n\n",
               DTRAIN_VERSION, agent_binary_builds(), here.sysname, here.release, here.machine,
               run->providers);
    for (size_t i = 0; i < run->checkup->count; i++) {
        const struct finding *finding = &run->checkup->findings[i];
        /* The details of the laptop's own checks tell of the account, such as its credit. */
        buf_printf(&report, "%-8s %-9s %s\n", finding_level_name(finding->level), finding->subject,
                   i < first_live ? "(details left out)"
                                  : text_printable(run->pool, finding->detail));
    }
    buf_add(&report, run->transcript.data, run->transcript.len);
    const char *text = without_secrets(run->pool, buf_text(&report));
    return file_replace(path, text, strlen(text), 0644, SURVIVES_CRASH, err);
}
