/* From a job's settings to what a platform is given. */
#pragma once

#include "coordinator/image/settings.h"
#include "coordinator/submit/platform.h"

/* Changes nothing at the platform. Settles `image` if one is to be built. */
int submission_prepare(struct platform *platform, const struct settings *settings,
                       struct image_choices *image, struct bundle *bundle,
                       struct submission *submission, struct dt_err *err);
/* results_store.c. May make a bucket. */
int submission_keep_results(struct platform *platform, struct submission *submission,
                            struct dt_err *err);
