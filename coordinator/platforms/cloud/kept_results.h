/* A job's results, where they outlive its containers only in a bucket. */
#pragma once

#include "coordinator/data/pull.h"
#include "coordinator/submit/platform.h"

#define NO_RESULTS_STORE "none"

struct results_ops {
    const char *form; /* of an address, for hints */
    /* The whole address for `given`. For NULL, that of dtrain's own bucket, which is made if need
     * be. With `is_dry` it reaches nothing, and what it cannot know is in capitals. NULL if
     * `submit` chooses. */
    const char *(*choose)(struct platform *, const char *given, bool is_dry, struct dt_err *);
    /* Adds the objects below a job's folder. That may be empty, but its bucket must be there. */
    int (*list)(struct platform *, const char *address, Dt__DataSet *, struct dt_err *);
    /* Each of those goes to its `path`, in a folder that is new. */
    int (*download)(struct platform *, const char *address, const Dt__DataSet *, const char *to,
                    struct dt_err *);
    /* As data_pull(), for saves that are kept with the results and end with them. May be NULL. */
    int (*pull_save)(struct platform *, const char *address, const char *to, struct pulled *,
                     struct dt_err *);
};

bool kept_results_are_declined(const char *given); /* which may be NULL */
/* Gives the job a folder below `given`, or else in dtrain's own bucket. */
int kept_results_place(struct platform *platform, const char *given, struct submission *submission,
                       struct dt_err *err);
/* Whether this laptop can read there. */
int kept_results_probe(struct platform *platform, const struct submission *submission,
                       struct dt_err *err);

struct kept_results {
    Dt__DataSet files;         /* sorted by their paths on the laptop, where the nodes' merge */
    struct strings unfinished; /* nodes of which not all is there */
};

/* With a `path`, only what lies there. */
int kept_results_list(struct platform *platform, const struct platform_job *job, const char *path,
                      struct kept_results *out, struct dt_err *err);
