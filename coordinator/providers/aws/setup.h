/* `dtrain aws setup` and `teardown`. Each is safe to repeat, also after failing half way. */
#pragma once

#include "coordinator/providers/aws/aws.h"

struct aws_step {
    const char *thing, *name, *outcome;
};

struct aws_setup {
    struct pool *pool;
    const char *region;
    const char *ssh_key, *bucket; /* NULL: the usual ones */
    bool is_dry_run;              /* only names things */

    struct aws_step *steps; /* so far, even after a failure */
    size_t step_count;
};

int aws_set_up(struct aws_setup *setup, struct dt_err *err);
/* Refuses while dtrain has instances in the region. */
int aws_tear_down(struct aws_setup *setup, struct dt_err *err);

/* For those two. */
void aws_note_step(struct aws_setup *setup, const char *thing, const char *name,
                   const char *outcome);
/* `fields` end with NULL. Returns 1, or 0 if it fails with the `harmless` code. */
int aws_change(struct aws_setup *setup, enum aws_service service, const char *action,
               const char *const *fields, enum dt_code harmless, struct dt_err *err);
/* Settles `bucket`: the one that was given, or set up before, or else a name of the account's. */
int aws_choose_bucket(struct aws_setup *setup, const char *account, struct dt_err *err);
/* Has the bucket drop the parts of uploads that were never completed. Returns 1, or 0 if it did. */
int aws_expire_uploads(struct aws_setup *setup, struct dt_err *err);
char *aws_policy_name(struct aws_setup *setup);
char *aws_policy_arn(struct aws_setup *setup, const char *account);

#define AWS_BUCKET_POLICY "bucket"
#define FIELD(setup, name, value) pool_printf((setup)->pool, name "=%s", value)
#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})
