/* The flags about checkpoints, hangs and money, which `deploy` and `launch` share. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/code/bundle.h"

extern const struct option_spec keeping_flags[];

/* Adds them to the draft. With `is_unattended`, hangs and idle nodes are watched for unasked. */
int keeping_apply(struct args *args, bool is_unattended, Dt__JobSpec *draft, struct bundle *bundle,
                  struct dt_err *err);
/* Warns of what would cost money or work. */
void keeping_warn(struct provider *provider, const Dt__JobSpec *draft, bool is_spot);
