/* Offers, for people and as JSON. */
#pragma once

#include <stdio.h>

#include "coordinator/base/json.h"
#include "coordinator/machine/provider.h"

void print_offers(FILE *out, struct offers offers);
cJSON *offers_to_json(struct offers offers);
const char *describe_gpus(struct pool *pool, const struct offer *offer); /* "2x RTX 4090" */
