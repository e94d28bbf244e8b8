/* Offers, for people and as JSON. */
#pragma once

#include <stdio.h>

#include "coordinator/base/json.h"
#include "coordinator/machine/provider.h"

/* With `job`, as for several providers, each row has its provider and what the job would cost. */
void print_offers(FILE *out, struct offers offers, const struct requirements *job);
cJSON *offers_to_json(struct offers offers, const struct requirements *job);
const char *describe_gpus(struct pool *pool, const struct offer *offer); /* "2x RTX 4090" */
