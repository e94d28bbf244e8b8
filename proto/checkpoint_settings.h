/* The flags about checkpoints that `dtrain` and `dtrain-agent run` share. */
#pragma once

#include "proto/message.h"

struct checkpoint_choices {
    const char *folder, *resume_args, *settle, *store; /* NULL unless given */
    int64_t keep;                                      /* -1 unless given */
    int64_t copy_every_ms;
};

/* For a table of flags. `base` is the offset of the choices. */
#define CHECKPOINT_FLAG(base, name, kind, field, value, help)                                      \
    {                                                                                              \
        name, 0, kind, (base) + offsetof(struct checkpoint_choices, field), value, help            \
    }
#define CHECKPOINT_FLAGS(base)                                                                     \
    CHECKPOINT_FLAG(base, "checkpoint-dir", OPTION_TEXT, folder, "DIR",                            \
                    "where the script saves; kept safe, and restored"),                            \
        CHECKPOINT_FLAG(base, "checkpoint-store", OPTION_TEXT, store, "URL",                       \
                        "also keep them in s3:// or gs://"),                                       \
        CHECKPOINT_FLAG(base, "resume-args", OPTION_TEXT, resume_args, "ARGS",                     \
                        "added after a restore, with {checkpoint} filled in"),                     \
        CHECKPOINT_FLAG(base, "settle", OPTION_TEXT, settle, "DURATION|off",                       \
                        "of quiet, before a save counts; default: 5s"),                            \
        CHECKPOINT_FLAG(base, "keep-checkpoints", OPTION_COUNT, keep, "N",                         \
                        "versions on each node; default: 2"),                                      \
        CHECKPOINT_FLAG(base, "copy-every", OPTION_DURATION, copy_every_ms, "DURATION",            \
                        "at most; default: every version")

/* Leaves the job without settings if there is no folder. The caller checks that, and the store. */
int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec,
                             const struct checkpoint_choices *choices, struct dt_err *err);
