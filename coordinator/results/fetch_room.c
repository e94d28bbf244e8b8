#include "coordinator/results/fetch_room.h"

#include <fcntl.h>
#include <math.h>
#include <sys/statvfs.h>

#include "common/text.h"
#include "common/units.h"

#define LARGEST_SHOWN 9e18

/* In bytes. Not integers, which sizes that a node has made up could overflow. */
struct need {
    double traffic;
    double disk;
    double overlap; /* the largest old file that stays until its successor is whole */
};

/* Then it is most likely the same file, which a hash will show without sending it. */
static bool has_twin(const struct fetch *fetch, const struct haul *haul, const Dt__File *file)
{
    for (const struct haul *lower = fetch->hauls; lower < haul; lower++) {
        const Dt__File *first = file_list_find(&lower->firsts, file->path);
        if (first && first->size == file->size)
            return true;
    }
    return false;
}

static struct need need_of(const struct fetch *fetch, const struct haul *haul)
{
    struct need need = {0};
    for (size_t i = 0; i < haul_count(haul) && !haul->node->failed; i++) {
        AUTO(pool_free) struct pool pool = {0};
        const char *path;
        const Dt__File *file = haul_file(haul, i, &pool, &path);
        struct stat here;
        bool is_present = fstatat(fetch->root_fd, path, &here, AT_SYMLINK_NOFOLLOW) == 0,
             is_repeat = i >= haul->firsts.count;
        if ((is_present && file_matches(file, &here)) || (is_repeat && has_twin(fetch, haul, file)))
            continue;
        bool is_update = is_present && output_folder_owns(&fetch->output, path, &here);
        double size = (double)file->size, freed = is_update ? fmin((double)here.st_size, size) : 0;
        need.traffic += size;
        need.disk += size - freed;
        need.overlap = fmax(need.overlap, freed);
    }
    return need;
}

/* Some file systems give no figures. */
static double free_bytes(int folder_fd)
{
    struct statvfs disk;
    bool is_known = fstatvfs(folder_fd, &disk) == 0 && disk.f_blocks;
    return is_known ? (double)disk.f_bavail * (double)disk.f_frsize : INFINITY;
}

static const char *size_text(struct pool *pool, double bytes)
{
    return pool_string(pool, format_size((uint64_t)fmin(bytes, LARGEST_SHOWN)).text);
}

static void hint_at_fetch(const struct fetch *fetch, const char *condition, struct dt_err *err)
{
    struct pool *pool = fetch->pool;
    const char *cluster = fetch->nodes.items[0]->machine.cluster;
    const char *flag = cluster ? pool_printf(pool, " --cluster %s", cluster) : "";
    dt_err_hint(err, "`dtrain fetch%s -o %s` %s, and then `dtrain destroy%s`", flag,
                text_shell_quote(pool, fetch->output.folder), condition, flag);
}

static int check_disk(const struct fetch *fetch, struct need need, struct dt_err *err)
{
    double room = free_bytes(fetch->root_fd);
    if (need.disk + need.overlap <= room)
        return 0;
    dt_err_set(err, DT_ELIMIT, NULL, "the results need %s, more than the disk has free (%s)",
               size_text(fetch->pool, need.disk + need.overlap), size_text(fetch->pool, room));
    hint_at_fetch(fetch, "once there is room, or with a folder on another disk", err);
    return -1;
}

static int check_money(const struct fetch *fetch, const double *costs, double bytes,
                       struct dt_err *err)
{
    const struct fetch_budget *budget = fetch->request->budget;
    double cost = 0;
    for (size_t i = 0; i < fetch->nodes.count; i++)
        cost += costs[i];
    if (cost <= budget->left + budget->leeway) {
        for (size_t i = 0; i < fetch->nodes.count; i++)
            budget->grant(budget->context, fetch->nodes.items[i], costs[i]);
        return 0;
    }
    dt_err_set(
        err, DT_ELIMIT, NULL,
        "the results are %s, which would cost $%.2f to fetch, and $%.2f of the budget is left",
        size_text(fetch->pool, bytes), cost, budget->left);
    hint_at_fetch(fetch, "to pay for that", err);
    return -1;
}

int fetch_check_room(struct fetch *fetch, struct dt_err *err)
{
    struct need all = {0};
    double *costs = POOL_NEW(fetch->pool, double, fetch->nodes.count);
    for (size_t i = 0; i < fetch->nodes.count; i++) {
        struct node *node = fetch->hauls[i].node;
        struct need need = need_of(fetch, &fetch->hauls[i]);
        bool may_be_left_out = fetch->request->takes_any_node && fetch->nodes.count > 1;
        if (may_be_left_out && check_disk(fetch, need, &node->err) < 0) {
            node->failed = true;
            continue;
        }
        all = (struct need){all.traffic + need.traffic, all.disk + need.disk,
                            fmax(all.overlap, need.overlap)};
        if (node->machine.provider->bills)
            costs[i] = need.traffic / 1e9 * fmax(node->machine.terms.upload_price_per_gb, 0);
    }
    if (check_disk(fetch, all, err) < 0)
        return -1;
    return fetch->request->budget ? check_money(fetch, costs, all.traffic, err) : 0;
}
