/* --results-to: copies the node's results into a mounted bucket, now and then and at the end, as
 * lib/job/results_store.h lays them out. */
#pragma once

#include <stdatomic.h>

#include "agent/platforms/platform.h"
#include "agent/run/outputs.h"
#include "common/web/channel.h"

struct mirror {
    const struct run_flags *flags;
    const struct place *place;
    struct service *service;
    const char *files_folder, *marks_folder, *node_name; /* NULL without the flag */
    atomic_bool is_ending;

    struct monitor lock; /* held for a whole pass, and for the rest */
    struct pool pool;
    struct file_list copied; /* as the files were then */
};

/* Fails if nothing can be written there, so call it before the job starts. */
int mirror_open(struct mirror *mirror, const struct run_flags *flags, const struct place *place,
                struct dt_err *err);
void mirror_start(struct mirror *mirror, struct service *service);
/* After the job's end. Fails unless every result has been copied. */
int mirror_finish(struct mirror *mirror, struct dt_err *err);
/* For a lead whose exit would end the other nodes. */
void mirror_await_others(const struct mirror *mirror, int64_t deadline,
                         struct cancellation cancellation);
