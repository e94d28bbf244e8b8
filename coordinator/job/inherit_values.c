/* What a job takes from the one that it replaces as it is, and not by the setting that gave it. */
#include "coordinator/job/inherit.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/code/env_file.h"
#include "coordinator/ui/say.h"

#define LARGEST_ENV_FILE (256 * KIB)

static void inherit_secrets(struct pool *pool, const Dt__JobSpec *earlier, Dt__JobSpec *draft)
{
    struct strings own = {draft->secrets, draft->n_secrets}, env = {draft->env, draft->n_env};
    struct strings secrets = {0}, masked = {0}, names = {0};
    for (size_t i = 0; i < earlier->n_secrets; i++) {
        const char *name =
            pool_copy(pool, earlier->secrets[i], env_name_length(earlier->secrets[i]));
        if (env_get(&own, name) || env_get(&env, name))
            continue;
        strings_add(pool, &secrets, earlier->secrets[i]);
        strings_add(pool, &names, name);
    }
    if (names.count)
        say("with the secrets of job %.64s: %s", earlier->id, strings_join(pool, &names, ", "));
    strings_add_all(pool, &secrets, own.items, own.count);
    strings_add_all(pool, &masked, draft->masked, draft->n_masked);
    for (size_t i = 0; i < earlier->n_masked; i++)
        if (!strings_contain(&masked, earlier->masked[i]))
            strings_add(pool, &masked, earlier->masked[i]);
    draft->secrets = secrets.items;
    draft->n_secrets = secrets.count;
    draft->masked = masked.items;
    draft->n_masked = masked.count;
}

static bool mentions_a_secret(const char *path, const Dt__JobSpec *earlier)
{
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(path, LARGEST_ENV_FILE, &text, &(struct dt_err){0}) < 0)
        return false;
    for (size_t i = 0; i < earlier->n_secrets; i++) {
        const char *value = strchr(earlier->secrets[i], '=');
        if (value && value[1] && strstr(buf_text(&text), value + 1))
            return true;
    }
    return false;
}

static bool holds_a_secret(const char *path, const Dt__JobSpec *earlier)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings lines = {0}, secrets = {earlier->secrets, earlier->n_secrets};
    if (env_file_read(&pool, path, &lines, &(struct dt_err){0}) < 0)
        return false;
    for (size_t i = 0; i < lines.count; i++)
        if (strings_contain(&secrets, lines.items[i]))
            return true;
    return false;
}

/* Where this laptop was not told of the job's env files, their contents give them away. */
static struct strings find_env_files(struct pool *pool, const struct bundle *bundle,
                                     const Dt__JobSpec *earlier)
{
    struct strings found = {0};
    for (size_t i = 0; earlier->n_secrets && i < bundle->files.count; i++) {
        const Dt__File *file = bundle->files.files[i];
        if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->size > LARGEST_ENV_FILE ||
            text_equal(file->path, bundle->script))
            continue;
        const char *path = path_join(pool, bundle->folder, file->path);
        if (mentions_a_secret(path, earlier) && holds_a_secret(path, earlier))
            strings_add(pool, &found, path);
    }
    return found;
}

static void leave_out_env_files(struct pool *pool, struct inherited *inherited,
                                struct bundle *bundle)
{
    struct laptop_settings *remembered = &inherited->remembered;
    struct strings *files = &remembered->own.env_files;
    bool is_same_folder =
        remembered->code_folder && text_equal(remembered->code_folder, bundle->folder);
    if (!is_same_folder) {
        struct strings found = find_env_files(pool, bundle, inherited->from);
        strings_add_all(pool, files, found.items, found.count);
    }
    for (size_t i = 0; i < files->count; i++)
        bundle_leave_out(pool, bundle, files->items[i], "its variables go as secrets");
}

void inherit_values(struct pool *pool, struct inherited *inherited, const struct settings *settings,
                    Dt__JobSpec *draft, struct bundle *bundle)
{
    const Dt__JobSpec *earlier = inherited->from;
    if (!earlier)
        return;
    inherit_secrets(pool, earlier, draft);
    leave_out_env_files(pool, inherited, bundle);
    if (!settings->given.notify && *earlier->notify)
        draft->notify = earlier->notify;
    if (!draft->n_data) {
        draft->data = earlier->data;
        draft->n_data = earlier->n_data;
    }
}
