/* The fuzz targets. Each has seeds in tests/fuzz/seeds/NAME/. */
#ifndef DTRAIN_TESTS_FUZZ_TARGETS_H
#define DTRAIN_TESTS_FUZZ_TARGETS_H

#include "tests/fuzz/trial.h"

struct target {
    const char *name; /* NULL ends a table */
    /* Aborts if a requirement fails. Returns whether the parser got something out of the input,
     * which shows that a seed still reaches it. */
    bool (*run)(struct trial *trial);
};

#define TARGET(name)                                                                               \
    {                                                                                              \
#name, fuzz_##name                                                                         \
    }

extern const struct target call_targets[], file_targets[], log_targets[], mesh_targets[],
    node_targets[], platform_targets[], provider_targets[], settings_targets[], storage_targets[],
    text_targets[], web_targets[];

const struct target *target_at(size_t index);       /* NULL after the last */
const struct target *target_find(const char *name); /* or NULL */

/* Makes `folder` the process's home and current folder, and replaces its environment. */
void targets_settle_in(const char *folder);
bool target_try(const struct target *target, const void *input, size_t size);

#endif
