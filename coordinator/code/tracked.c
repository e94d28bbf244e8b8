#include "coordinator/code/tracked.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

struct work_tree {
    const char *folder;
    struct strings paths; /* below it, sorted */
};

bool folder_is_in_repository(struct pool *pool, const char *folder)
{
    for (; !file_exists(path_join(pool, folder, ".git")); folder = path_parent(pool, folder))
        if (text_equal(folder, "/"))
            return false;
    return true;
}

/* Somebody else's checkout is read too, so none of its hooks may run. */
int git_ask(const char *folder, const struct strings *words, struct buf *output, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings argv = {0};
    STRINGS_ADD(&pool, &argv, "git", "--no-optional-locks", "-c", "safe.directory=*", "-c",
                "core.fsmonitor=", "-C", folder);
    strings_add_all(&pool, &argv, words->items, words->count);
    AUTO(io_close) int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    int ends[2];
    if (nothing < 0 || io_pipe(ends) < 0)
        return dt_fail_errno(err, "cannot make a pipe");
    pid_t pid = spawn(
        &(struct spawn_spec){argv.items, .fds = (int[]){nothing, ends[1], nothing}, .fd_count = 3},
        err);
    io_close(&ends[1]);
    for (ssize_t got; (got = read(ends[0], buf_reserve(output, 64 * KIB), 64 * KIB)) > 0;)
        output->len += (size_t)got;
    io_close(&ends[0]);
    return pid < 0 ? -1 : spawn_wait(pid, NEVER);
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

void tracked_add(struct pool *pool, struct tracked *tracked, const char *folder)
{
    AUTO(buf_free) struct buf names = {0};
    struct dt_err err;
    int code = git_ask(folder, &(struct strings){(char *[]){"ls-files", "-z"}, 2}, &names, &err);
    if (code != 0) {
        say_warning("the ignore files alone decide what is sent of %s: %s", folder,
                    code < 0 ? err.msg : "`git ls-files` fails there");
        return;
    }
    struct work_tree tree = {.folder = pool_string(pool, folder)};
    const char *all = pool_copy(pool, buf_text(&names), names.len);
    for (const char *name = all; name < all + names.len; name += strlen(name) + 1)
        strings_add(pool, &tree.paths, name);
    if (!tree.paths.count)
        return;
    qsort(tree.paths.items, tree.paths.count, sizeof(char *), compare_paths);
    POOL_APPEND(pool, tracked->trees, tracked->count, tree);
}

static int compare_with_folder(const void *folder, const void *item)
{
    const char *path = *(char *const *)item;
    size_t length = strlen(folder);
    int order = strncmp(folder, path, length);
    return order ? order : '/' - (unsigned char)path[length];
}

bool tracked_has(const struct tracked *tracked, const char *path)
{
    for (size_t i = 0; i < tracked->count; i++) {
        const struct work_tree *tree = &tracked->trees[i];
        const char *below = path_below(tree->folder, path);
        char **paths = tree->paths.items;
        if (below &&
            (bsearch(&below, paths, tree->paths.count, sizeof(char *), compare_paths) ||
             bsearch(below, paths, tree->paths.count, sizeof(char *), compare_with_folder)))
            return true;
    }
    return false;
}
