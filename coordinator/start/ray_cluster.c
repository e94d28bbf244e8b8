#include "coordinator/start/ray_cluster.h"

#include <string.h>

#include "common/text.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/ui/say.h"

static void adopt_requirements(struct pool *pool, const struct requirements *read,
                               struct settings *settings)
{
    struct strings typed = settings->names;
    bool has_type = settings->given.gpu || settings->given.gpus || settings->given.vram_gb;
    for (size_t i = 0; i < typed.count; i++)
        has_type |= !strchr(typed.items[i], '=');
    /* Of two settings the later counts, so the command line's go last. */
    settings->names = (struct strings){0};
    strings_add_all(pool, &settings->names, read->names.items + has_type,
                    read->names.count - has_type);
    strings_add_all(pool, &settings->names, typed.items, typed.count);
    if (!settings->given.nodes)
        SETTINGS_GIVE(settings, nodes, ((struct count_range){read->count, read->count}));
    if (!settings->given.region)
        settings->region = read->region;
    if (!settings->given.image)
        settings->image = read->image;
    if (!settings->given.ssh_key)
        settings->ssh_key = read->ssh_key;
    if (!settings->given.disk_gb)
        settings->disk_gb = read->disk_gb;
    if (!settings->given.bid)
        settings->bid = read->bid;
    settings->spot |= read->spot;
}

int ray_cluster_adopt(struct pool *pool, const char *path, struct settings *settings,
                      struct ray_file *file, struct dt_err *err)
{
    if (settings->provider && !text_equal(settings->provider, "aws"))
        return dt_fail(err, DT_EUSAGE, "--provider aws", "-f takes a Ray cluster file for AWS");
    settings->provider = "aws";
    if (ray_nodes_read(pool, path, NULL, file, err) < 0)
        return -1;
    if (file->open_count && !settings->given.nodes)
        return dt_fail(err, DT_EUSAGE, "-n N, or set min_workers", "%s: %s, and nothing scales it",
                       path, file->open_count);
    for (size_t i = 0; i < file->notes.count; i++)
        say("%s: %s", path, file->notes.items[i]);
    adopt_requirements(pool, &file->requirements, settings);
    settings->wait = true;
    return 0;
}

int ray_cluster_prepare(const char *path, const struct ray_file *file, struct renter *renter,
                        struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct nodes added = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (strings_contain(&renter->tags, cluster->nodes.items[i]->machine.tag))
            nodes_add(&cluster->pool, &added, cluster->nodes.items[i]);
    struct node *head = cluster->nodes.items[0];
    node_survey(head, false, &(struct dt_err){0});
    if (ray_nodes_prepare(&cluster->pool, file, added, head->status, err) < 0)
        return -1;
    return ray_nodes_remember(cluster->name, path, err);
}
