#include "coordinator/job/edits.h"

#include "common/text.h"
#include "coordinator/ui/say.h"

static bool are_equal(struct strings one, struct strings other)
{
    for (size_t i = 0; i < one.count && one.count == other.count; i++)
        if (!text_equal(one.items[i], other.items[i]))
            return false;
    return one.count == other.count;
}

static bool say_the_same(const struct setting *row, const struct settings *one,
                         const struct settings *other)
{
    AUTO(pool_free) struct pool pool = {0};
    return are_equal(setting_lasting_words(&pool, row, one),
                     setting_lasting_words(&pool, row, other));
}

static struct strings without(struct pool *pool, const struct strings *all,
                              const struct strings *some)
{
    struct strings rest = {0};
    for (size_t i = 0; i < all->count; i++)
        if (!strings_contain(some, all->items[i]))
            strings_add(pool, &rest, all->items[i]);
    return rest;
}

static void keep_edited_variables(struct pool *pool, const struct setting *row,
                                  struct settings *file, const struct settings *before,
                                  struct settings *job)
{
    struct strings *now = setting_field(row, file), *jobs = setting_field(row, job);
    const struct strings *then = setting_field(row, before);
    struct strings deleted = without(pool, then, now);
    *jobs = without(pool, jobs, &deleted);
    *now = without(pool, now, then);
}

static void keep_if_edited(struct pool *pool, const struct setting *row, struct sources *sources,
                           const struct settings *before, struct settings *job)
{
    struct settings *file = &sources->file;
    /* An env file is read again, as its contents may have changed. */
    if (setting_is_given(row, &sources->typed) || setting_is_among(row, "env-file"))
        return;
    if (say_the_same(row, file, before))
        setting_clear(pool, row, file);
    else if (!setting_is_given(row, file) && say_the_same(row, job, before))
        setting_clear(pool, row, job);
    else if (setting_is_given(row, file) && setting_is_given(row, job) &&
             !say_the_same(row, file, job))
        say("the job file changes --%s", row->name);
}

struct sources edits_since(struct pool *pool, const struct sources *sources,
                           const struct settings *before, struct settings *job)
{
    struct sources edited = *sources;
    if (!sources->has_file)
        return edited;
    EACH_SETTING (row) {
        if (row->traits & SETS_VARIABLES)
            keep_edited_variables(pool, row, &edited.file, before, job);
        else if (row->inherited)
            keep_if_edited(pool, row, &edited, before, job);
    }
    /* Deleting the file's arguments is an edit too, which leaves none. */
    edited.file.given.args = !are_equal(edited.file.args, before->args);
    return edited;
}

bool edits_change_limits(const struct sources *edited, const struct settings *job)
{
    EACH_SETTING (row) {
        bool is_new_in_file =
            setting_is_given(row, &edited->file) && !say_the_same(row, &edited->file, job);
        if ((row->groups & LIMIT_SETTINGS) &&
            (setting_is_given(row, &edited->typed) || is_new_in_file))
            return true;
    }
    return false;
}
