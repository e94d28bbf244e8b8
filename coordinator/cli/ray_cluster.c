#include "coordinator/cli/ray_cluster.h"

#include <string.h>

#include "common/text.h"
#include "coordinator/cluster/ray_nodes.h"
#include "coordinator/ui/say.h"

int ray_cluster_adopt(struct args *args, struct ray_file *file, struct dt_err *err)
{
    if (args->provider && !text_equal(args->provider, "aws"))
        return dt_fail(err, DT_EUSAGE, "--provider aws", "-f takes a Ray cluster file for AWS");
    args->provider = "aws";
    if (ray_nodes_read(&args->pool, args->file, NULL, file, err) < 0)
        return -1;
    if (file->open_count && args->requirements.count < 0)
        return dt_fail(err, DT_EUSAGE, "-n N, or set min_workers", "%s: %s, and nothing scales it",
                       args->file, file->open_count);
    for (size_t i = 0; i < file->notes.count; i++)
        say("%s: %s", args->file, file->notes.items[i]);
    struct requirements *requirements = &args->requirements;
    const struct requirements *read = &file->requirements;
    struct strings *words = &args->operands.words;
    bool has_type = requirements->gpu_name || requirements->gpus || requirements->vram_gb > 0;
    for (size_t i = 0; i < words->count; i++)
        has_type |= !strchr(words->items[i], '=');
    /* Of two settings the later counts, so the command line's go last. */
    struct strings given = *words;
    *words = (struct strings){0};
    strings_add_all(&args->pool, words, read->names.items + has_type, read->names.count - has_type);
    strings_add_all(&args->pool, words, given.items, given.count);
    requirements->count = requirements->count < 0 ? read->count : requirements->count;
    requirements->region = requirements->region ? requirements->region : read->region;
    requirements->image = requirements->image ? requirements->image : read->image;
    requirements->ssh_key = requirements->ssh_key ? requirements->ssh_key : read->ssh_key;
    requirements->disk_gb = requirements->disk_gb > 0 ? requirements->disk_gb : read->disk_gb;
    requirements->bid = requirements->bid > 0 ? requirements->bid : read->bid;
    requirements->spot |= read->spot;
    args->wait = true;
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
