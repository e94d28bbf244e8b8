#include "coordinator/code/inventory.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/say.h"

enum {
    MOST_IN_BRIEF = 12,
    MOST_IN_WHOLE = 200
};

static const char *join_some(struct pool *pool, struct strings names, size_t most)
{
    struct strings first = {names.items, MIN(names.count, most)};
    const char *joined = strings_join(pool, &first, ", ");
    return names.count > most ? pool_printf(pool, "%s and %zu more", joined, names.count - most)
                              : joined;
}

static size_t count_files_below(const struct file_list *list, size_t first, const char *folder)
{
    size_t count = 0;
    for (size_t i = first; i < list->count && text_after(list->files[i]->path, folder); i++)
        count += path_below(folder, list->files[i]->path) &&
                 list->files[i]->kind != DT__FILE_KIND__FILE_FOLDER;
    return count;
}

static void show_sent(struct pool *pool, const struct bundle *bundle, size_t most)
{
    const struct file_list *list = &bundle->files;
    struct strings top = {0};
    size_t total = 0;
    for (size_t i = 0; i < list->count; i++) {
        const char *path = list->files[i]->path;
        bool is_folder = list->files[i]->kind == DT__FILE_KIND__FILE_FOLDER;
        total += !is_folder;
        if (strchr(path, '/'))
            continue;
        size_t count = is_folder ? count_files_below(list, i, path) : 0;
        if (is_folder && !count)
            continue;
        strings_add(pool, &top,
                    is_folder
                        ? pool_printf(pool, "%s/ (%zu file%s)", path, count, text_plural(count))
                        : path);
    }
    say("code: %zu file%s, %s, from %s%s%s", total, text_plural(total),
        format_size(file_list_bytes(list)).text, bundle->folder, top.count ? ": " : "",
        join_some(pool, top, most));
}

static struct strings name_omissions(struct pool *pool, const struct bundle *bundle,
                                     bool are_secret)
{
    struct strings names = {0};
    for (size_t i = 0; i < bundle->omission_count; i++) {
        const struct omission *one = &bundle->omissions[i];
        if (one->why && one->is_secret == are_secret)
            strings_add(
                pool, &names,
                pool_printf(pool, "%s%s (%s)", one->path, one->is_folder ? "/" : "", one->why));
    }
    return names;
}

void inventory_show(const struct bundle *bundle, enum inventory_detail detail)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t most = detail == INVENTORY_WHOLE ? MOST_IN_WHOLE : MOST_IN_BRIEF;
    struct strings left_out = name_omissions(&pool, bundle, false),
                   held_back = name_omissions(&pool, bundle, true);
    show_sent(&pool, bundle, most);
    if (left_out.count)
        say("not sent: %s", join_some(&pool, left_out, most));
    if (held_back.count)
        say_warning("held back, as a machine's owner could read them: %s. Pass variables with "
                    "--env-file FILE, or send a file anyway with a line !NAME in .dtrainignore",
                    join_some(&pool, held_back, MOST_IN_WHOLE));
    if (bundle->with_tokens.count)
        say_warning("sent, though there seems to be a token in it: %s. --secret NAME passes one "
                    "without a file, and masks it in the log",
                    join_some(&pool, bundle->with_tokens, most));
}
