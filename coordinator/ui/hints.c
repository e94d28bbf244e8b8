#include "coordinator/ui/hints.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"

#define PROGRAM "dtrain "
#define USUAL_CLUSTER "default"

static const char *cluster; /* NULL if a command needs no flag for it */

void hints_set_cluster(const char *name)
{
    const char *implied = env_own_or("DTRAIN_CLUSTER", USUAL_CLUSTER);
    name = name ? name : implied;
    bool is_plain = text_equal(name, USUAL_CLUSTER) && text_equal(implied, USUAL_CLUSTER);
    cluster = is_plain || !text_is_name(name, 64) ? NULL : name;
}

static bool lacks_cluster(const char *verb, const char *command)
{
    static const char *const of_no_cluster[] = {"search", "data", "init",   "image", "aws",
                                                "jobs",   "runs", "resume", NULL};
    return *verb && *verb != '-' && !text_is_among(verb, of_no_cluster) &&
           !strstr(command, " --cluster") && !strstr(command, " --all") &&
           !strstr(command, " --help");
}

static void add_command(struct buf *out, struct pool *pool, const char *command)
{
    const char *rest = text_after(command, PROGRAM);
    const char *verb = rest ? pool_copy(pool, rest, strcspn(rest, " ")) : "";
    if (!lacks_cluster(verb, command))
        buf_add_text(out, command);
    else if (text_equal(verb, "run") || strstr(command, " -- ")) /* what follows is the node's */
        buf_printf(out, PROGRAM "%s --cluster %s%s", verb, cluster, rest + strlen(verb));
    else
        buf_printf(out, "%s --cluster %s", command, cluster);
}

const char *hints_name_cluster(struct pool *pool, const char *text)
{
    if (!cluster)
        return text;
    AUTO(buf_free) struct buf out = {0};
    for (const char *start, *end;
         (start = strstr(text, "`" PROGRAM)) && (end = strchr(start + 1, '`')); text = end) {
        buf_add(&out, text, (size_t)(++start - text));
        add_command(&out, pool, pool_copy(pool, start, (size_t)(end - start)));
    }
    buf_add_text(&out, text);
    return pool_string(pool, buf_text(&out));
}

const char *hints_command(struct pool *pool, const char *text)
{
    if (!cluster || strpbrk(text, "`\n"))
        return hints_name_cluster(pool, text);
    AUTO(buf_free) struct buf command = {0};
    add_command(&command, pool, text);
    return pool_string(pool, buf_text(&command));
}

void hints_complete(struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    dt_err_set(err, err->code, hints_command(&pool, err->hint), "%s",
               hints_name_cluster(&pool, err->msg));
}
