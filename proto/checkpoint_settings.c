#include "proto/checkpoint_settings.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"

#define DEFAULT_SETTLE_MS SECONDS(5)

enum {
    DEFAULT_KEPT = 2,
    MOST_KEPT = 100
};

int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec,
                             const struct checkpoint_choices *choices, struct dt_err *err)
{
    if (!choices->folder) {
        bool needs_it = choices->resume_args || choices->settle || choices->store ||
                        choices->keep >= 0 || choices->copy_every_ms;
        return needs_it ? dt_fail(err, DT_EUSAGE, NULL,
                                  "the flags about checkpoints need --checkpoint-dir")
                        : 0;
    }
    Dt__CheckpointSettings *settings = spec->checkpoints = NEW_MESSAGE(pool, checkpoint_settings);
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
