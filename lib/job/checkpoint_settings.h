/* The flags about checkpoints that `dtrain` and `dtrain-agent run` share. */
#pragma once

#include "proto/message.h"

struct checkpoint_choices {
    struct strings folders;
    const char *resume_args, *settle, *store; /* NULL unless given */
    int64_t keep;                             /* -1 unless given */
    int64_t copy_every_ms;
    bool resume;
};

/* For a table of flags. `base` is the offset of the choices. */
#define CHECKPOINT_FLAG(base, name, kind, field, value, help)                                      \
    {                                                                                              \
        name, 0, kind, (base) + offsetof(struct checkpoint_choices, field), value, help            \
    }
#define CHECKPOINT_FLAGS(base)                                                                     \
    CHECKPOINT_FLAG(base, "checkpoint-dir", OPTION_REPEATED, folders, "DIR",                       \
                    "where the script saves, and {checkpoint} is found"),                          \
        CHECKPOINT_FLAG(base, "checkpoint-store", OPTION_TEXT, store, "URL",                       \
                        "also keep them in s3:// or gs://"),                                       \
        CHECKPOINT_FLAG(base, "resume-args", OPTION_TEXT, resume_args, "ARGS",                     \
                        "added after a restore, with {checkpoint} filled in"),                     \
        CHECKPOINT_FLAG(base, "resume", OPTION_SWITCH, resume, NULL,                               \
                        "go on from the saves that are there, whoever made them"),                 \
        CHECKPOINT_FLAG(base, "settle", OPTION_TEXT, settle, "DURATION|off",                       \
                        "of quiet, before a save counts; default: 5s"),                            \
        CHECKPOINT_FLAG(base, "keep-checkpoints", OPTION_COUNT, keep, "N",                         \
                        "saves on each node; default: 2"),                                         \
        CHECKPOINT_FLAG(base, "copy-every", OPTION_DURATION, copy_every_ms, "DURATION",            \
                        "at most; default: within a tenth of the rent")

/* Leaves the job without settings if none is given, unless it `keeps_anyway`. The caller checks the
 * folders and the store. */
int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec,
                             const struct checkpoint_choices *choices, bool keeps_anyway,
                             struct dt_err *err);
/* For a job that was not asked to: it keeps all that it writes, and goes on from no other job's
 * saves. Returns `spec`. */
Dt__JobSpec *job_spec_keep_files(struct pool *pool, Dt__JobSpec *spec);
/* The script that a command runs, by its name; or "". */
const char *command_script(char *const *words, size_t count);
bool checkpoint_settings_are_sound(const Dt__JobSpec *spec); /* as another program sent them */
