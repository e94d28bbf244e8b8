#include "lib/job/checkpoint_settings.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "lib/files/file_list.h"

#define DEFAULT_SETTLE_MS SECONDS(5)

enum {
    DEFAULT_KEPT = 2,
    MOST_KEPT = 100,
    MOST_FOLDERS = 16
};

const char *command_script(char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if ((text_ends_with(words[i], ".py") || text_ends_with(words[i], ".sh")) &&
            !strpbrk(words[i], " \n="))
            return words[i];
    return "";
}

bool checkpoint_settings_are_sound(const Dt__JobSpec *spec)
{
    const Dt__CheckpointSettings *settings = spec->checkpoints;
    for (size_t i = 0; settings && !spec->standalone && i <= settings->n_more_folders; i++) {
        const char *folder = i ? settings->more_folders[i - 1] : settings->folder;
        if ((i || *folder) && !text_equal(folder, ".") && !file_path_is_safe(folder))
            return false;
    }
    return !settings || (settings->keep && (!spec->standalone || *settings->folder));
}

int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec,
                             const struct checkpoint_choices *choices, bool keeps_anyway,
                             struct dt_err *err)
{
    struct strings folders = choices->folders;
    bool is_any_given = folders.count || choices->resume_args || choices->settle ||
                        choices->store || choices->keep >= 0 || choices->copy_every_ms ||
                        choices->resume;
    if (!is_any_given && !keeps_anyway)
        return 0;
    Dt__CheckpointSettings *settings = spec->checkpoints = NEW_MESSAGE(pool, checkpoint_settings);
    if (folders.count > MOST_FOLDERS || strings_contain(&folders, ""))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--checkpoint-dir takes a folder, and may be given %d times", MOST_FOLDERS);
    if (folders.count)
        settings->folder = folders.items[0];
    for (size_t i = 1; i < folders.count; i++)
        POOL_APPEND(pool, settings->more_folders, settings->n_more_folders, folders.items[i]);
    settings->settle_ms = DEFAULT_SETTLE_MS;
    if (choices->settle && text_equal(choices->settle, "off"))
        settings->settle_ms = -1;
    else if (choices->settle &&
             (!parse_duration(choices->settle, &settings->settle_ms) || settings->settle_ms < 100))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "--settle takes off, or a duration from 100ms, not '%s'", choices->settle);
    if (choices->keep == 0 || choices->keep > MOST_KEPT)
        return dt_fail(err, DT_EUSAGE, NULL, "--keep-checkpoints is from 1 to %d", MOST_KEPT);
    settings->keep = choices->keep < 0 ? DEFAULT_KEPT : (uint32_t)choices->keep;
    settings->resume = choices->resume;
    settings->copy_every_ms = choices->copy_every_ms;
    struct strings words = {0};
    if (choices->resume_args && text_split_words(pool, choices->resume_args, &words, err) < 0)
        return dt_wrap(err, "--resume-args");
    settings->resume_args = words.items;
    settings->n_resume_args = words.count;
    if (choices->store) {
        settings->store = NEW_MESSAGE(pool, store_access);
        settings->store->address = text_trim(pool_string(pool, choices->store));
    }
    return 0;
}

Dt__JobSpec *job_spec_keep_files(struct pool *pool, Dt__JobSpec *spec)
{
    if (!spec->checkpoints) {
        job_spec_set_checkpoints(pool, spec, &(struct checkpoint_choices){.keep = -1}, true,
                                 &(struct dt_err){0}); /* the defaults cannot fail */
        spec->checkpoints->owner = spec->id;
    }
    return spec;
}
