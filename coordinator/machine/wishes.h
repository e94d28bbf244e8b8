/* What --gpu, --region, --disk and --max-price mean, alike at the markets of containers. */
#pragma once

#include "coordinator/machine/provider.h"

double wishes_disk_gb(const struct requirements *requirements);
/* Adds the ISO codes that a list such as "us,EU" stands for. */
int wishes_countries(struct pool *pool, const char *typed, struct strings *codes,
                     struct dt_err *err);
/* The known names that are meant. One that is not a whole name, such as "A100", means all that have
 * it as a word. */
struct strings wishes_gpus(struct pool *pool, const char *typed, struct strings known);
/* Fails, with the nearest known name as the hint. */
int wishes_refuse_gpu(const char *service, const char *typed, struct strings known,
                      struct dt_err *err);
/* A host can grant less than its offer said, or change its price before the offer is taken. Returns
 * the complaint, or NULL. */
const char *wishes_check_terms(struct pool *pool, const struct machine *machine);
