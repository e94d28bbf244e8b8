/* What a job takes from the one that it replaces: every setting that it is not given. */
#pragma once

#include "coordinator/job/job_spec.h"

struct inherited {
    const Dt__JobSpec *from;  /* NULL if the job replaces none */
    struct strings env_files; /* whose secrets it has, and which are no part of its code */
};

/* Before the job is drafted. Says what it has taken. */
int inherit_settings(struct pool *pool, const char *cluster, const Dt__JobSpec *earlier,
                     struct settings *settings, struct inherited *inherited, struct dt_err *err);
/* Afterwards, for what is taken by value: the secrets, the webhook, and data whose source this
 * laptop does not know. */
void inherit_values(struct pool *pool, const struct inherited *inherited,
                    const struct settings *settings, Dt__JobSpec *draft, struct bundle *bundle);
