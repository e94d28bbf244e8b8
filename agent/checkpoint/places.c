/* Where a job's files are on this node, and what they are called in a version.
 *
 * A coordinator's job has the workspace to itself, so all that it writes there is kept. With no
 * coordinator the folder may be anybody's, so only the named folders are. */
#include "agent/checkpoint/internal.h"

#include "common/text.h"
#include "lib/job/job_state.h"

static struct strings given_folders(struct pool *pool, const Dt__CheckpointSettings *settings)
{
    struct strings folders = {0};
    if (*settings->folder)
        strings_add(pool, &folders, settings->folder);
    strings_add_all(pool, &folders, settings->more_folders, settings->n_more_folders);
    return folders;
}

static const char *outermost(struct strings folders, const char *folder)
{
    for (size_t i = 0; i < folders.count; i++)
        if (path_below(folders.items[i], folder))
            folder = folders.items[i];
    return folder;
}

static const struct scope_root *root_for(struct checkpoints *checkpoints, const char *real)
{
    for (size_t i = 0; i < checkpoints->root_count; i++)
        if (text_equal(checkpoints->roots[i].real, real))
            return &checkpoints->roots[i];
    size_t number = checkpoints->root_count + 1;
    struct scope_root root = {
        number > 1 ? pool_printf(&checkpoints->pool, "checkpoint-dir-%zu", number) : "", real};
    POOL_APPEND(&checkpoints->pool, checkpoints->roots, checkpoints->root_count, root);
    return &checkpoints->roots[number - 1];
}

/* Their names in a version leave out where they lie, which may differ from node to node. */
static void choose_alone(struct checkpoints *checkpoints, struct strings folders)
{
    struct pool *pool = &checkpoints->pool;
    struct file_layout *layout = &checkpoints->layout;
    const char *here = checkpoints->node->workspace.path;
    for (size_t i = 0; i < folders.count; i++) {
        const struct scope_root *root = root_for(checkpoints, outermost(folders, folders.items[i]));
        const char *below = path_below(root->real, folders.items[i]);
        const char *name = below ? path_join(pool, root->path, below) : root->path;
        if (i == 0)
            *layout = (struct file_layout){text_equal(root->real, here), name, {0}};
        if (!text_equal(folders.items[i], here))
            strings_add(pool, &layout->named, name);
    }
    checkpoints->folder = folders.items[0];
}

void places_choose(struct checkpoints *checkpoints)
{
    struct pool *pool = &checkpoints->pool;
    const Dt__CheckpointSettings *settings = checkpoints->settings;
    struct strings folders = given_folders(pool, settings);
    if (checkpoints->spec->standalone) {
        choose_alone(checkpoints, folders);
        return;
    }
    const char *first = text_equal(settings->folder, ".") ? "" : settings->folder;
    const char *workspace = checkpoints->node->workspace.path;
    checkpoints->layout = (struct file_layout){true, first, {0}};
    for (size_t i = 0; i < folders.count; i++)
        if (!text_equal(folders.items[i], "."))
            strings_add(pool, &checkpoints->layout.named, folders.items[i]);
    if (folders.count)
        checkpoints->folder = *first ? path_join(pool, workspace, first) : workspace;
}

struct scope checkpoints_scope(struct checkpoints *checkpoints, struct pool *pool)
{
    const Dt__JobSpec *spec = checkpoints->spec;
    struct scope scope =
        scope_of_workspace(pool, &checkpoints->node->workspace, job_spec_owns_machine(spec));
    scope.named = checkpoints->layout.named;
    if (spec->standalone) {
        scope.roots = checkpoints->roots;
        scope.root_count = checkpoints->root_count;
        scope.script = path_real(pool, spec->script);
    }
    HOLD(&checkpoints->lock);
    scope.since = checkpoints->record.since;
    return scope;
}

struct file_list places_share(struct pool *pool, const Dt__Manifest *manifest, uint32_t position)
{
    struct file_list all = manifest_files(manifest), share = {0};
    for (size_t i = 0; i < all.count; i++) {
        if (all.files[i]->aside != DT__ASIDE__ASIDE_OWN_COPY || all.files[i]->writer != position)
            continue;
        Dt__File *own = pool_copy(pool, all.files[i], sizeof *own);
        own->path = (char *)file_own_path(all.files[i]);
        own->aside = DT__ASIDE__ASIDE_NO;
        file_list_add(pool, &share, own);
    }
    file_list_sort(&share);
    struct file_list own = share;
    for (size_t i = 0; i < all.count; i++)
        if (!all.files[i]->aside && !file_list_find(&own, all.files[i]->path))
            file_list_add(pool, &share, pool_copy(pool, all.files[i], sizeof(Dt__File)));
    file_list_sort(&share);
    return share;
}
