/* What a job takes from the one that it replaces: every setting that it is not given. */
#pragma once

#include "coordinator/job/job_spec.h"
#include "coordinator/job/laptop_settings.h"

struct inherited {
    const Dt__JobSpec *from;           /* NULL if the job replaces none */
    struct laptop_settings remembered; /* of that job */
    bool has_new_limits;
};

/* Before the job is drafted. Fills `settings` afresh, and says what it has taken. */
int inherit_settings(struct pool *pool, const char *cluster, const Dt__JobSpec *earlier,
                     const struct sources *sources, struct settings *settings,
                     struct inherited *inherited, struct dt_err *err);
/* inherit_values.c. Afterwards, for what is taken by value: the secrets, the webhook, and data
 * whose source this laptop does not know. */
void inherit_values(struct pool *pool, struct inherited *inherited, const struct settings *settings,
                    Dt__JobSpec *draft, struct bundle *bundle);
