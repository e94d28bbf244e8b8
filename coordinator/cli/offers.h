/* What `search` and `rent` share: the flags that choose offers, and showing them. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/cli/command.h"

extern const struct option_spec offer_flags[];

/* Completes `args->want` from the operands, and checks it. */
int requirements_from_args(struct args *args, const struct provider_ops *provider,
                           struct dt_err *err);
void print_offers(FILE *out, struct offers offers);
cJSON *offers_to_json(struct offers offers);
const char *describe_gpus(struct pool *pool, const struct offer *offer); /* "2x RTX 4090" */
