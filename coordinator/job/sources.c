#include "coordinator/job/sources.h"

#include <string.h>
#include <unistd.h>

static void lay_over_file(struct pool *pool, const struct setting *row, struct settings *typed,
                          const struct settings *file)
{
    if (!setting_is_given(row, typed)) {
        setting_copy(row, typed, file);
    } else if (row->traits & ADDS_TO_FILE) {
        struct strings *list = setting_field(row, typed), both = {0};
        const struct strings *first = setting_field(row, file);
        strings_add_all(pool, &both, first->items, first->count);
        strings_add_all(pool, &both, list->items, list->count);
        *list = both;
    }
}

struct settings sources_merge(struct pool *pool, const struct sources *sources)
{
    struct settings merged = sources->typed;
    const struct settings *file = &sources->file;
    EACH_SETTING (row)
        if (setting_is_given(row, file))
            lay_over_file(pool, row, &merged, file);
    if (!merged.names.count)
        merged.names = file->names;
    if (!merged.given.args && file->given.args)
        SETTINGS_GIVE(&merged, args, file->args);
    return merged;
}

bool words_are_a_command(const struct strings *words)
{
    if (!words->count)
        return false;
    /* Scripts take flags, overrides such as lr=0.1, and files of settings. */
    const char *first = words->items[0];
    bool is_plain_file =
        strpbrk(first, "/.") && access(first, F_OK) == 0 && access(first, X_OK) < 0;
    return *first != '-' && !strchr(first, '=') && !is_plain_file;
}
