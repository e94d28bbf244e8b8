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
    if (file->open_count && args->want.count < 0)
        return dt_fail(err, DT_EUSAGE, "-n N, or set min_workers", "%s: %s, and nothing scales it",
                       args->file, file->open_count);
    for (size_t i = 0; i < file->notes.count; i++)
        say("%s: %s", args->file, file->notes.items[i]);
    struct want *want = &args->want;
    const struct want *read = &file->want;
    struct strings *words = &args->operands.words;
    bool has_type = want->gpu_name || want->gpus || want->vram_gb > 0;
    for (size_t i = 0; i < words->count; i++)
        has_type |= !strchr(words->items[i], '=');
    /* Of two settings the later counts, so the command line's go last. */
    struct strings given = *words;
    *words = (struct strings){0};
    strings_add_all(&args->pool, words, read->names.items + has_type, read->names.count - has_type);
    strings_add_all(&args->pool, words, given.items, given.count);
    want->count = want->count < 0 ? read->count : want->count;
    want->region = want->region ? want->region : read->region;
    want->image = want->image ? want->image : read->image;
    want->ssh_key = want->ssh_key ? want->ssh_key : read->ssh_key;
    want->disk_gb = want->disk_gb > 0 ? want->disk_gb : read->disk_gb;
    want->bid = want->bid > 0 ? want->bid : read->bid;
    want->spot |= read->spot;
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
