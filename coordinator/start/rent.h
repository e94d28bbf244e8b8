/* The steps of `rent`, which `launch` takes too. */
#pragma once

#include "coordinator/cluster/await.h"

struct patience patience_for(const struct settings *settings, const struct cluster *cluster);
int rent_check_settings(const struct settings *settings, const struct cluster *cluster,
                        struct dt_err *err);
/* Gives the renter its requirements, and locks and lists its cluster. Returns the lock. */
int rent_open(const struct settings *settings, struct renter *renter, struct dt_err *err);
/* Up to `optional` of the machines that are wanted may be missing from the market. */
int rent_plan(struct renter *renter, size_t optional, struct dt_err *err);
/* The offers of that plan, without the user's own hosts. */
struct offers rent_billed_offers(const struct renter *renter);
void rent_show_plan(const struct settings *settings, const struct renter *renter);
/* Returns 1 to go ahead, and 0 after a dry run. */
int rent_agree(const struct settings *settings, struct renter *renter, struct dt_err *err);
/* On failure, and on Ctrl-C, releases what it has rented. */
int rent_spend(const struct settings *settings, struct renter *renter, struct dt_err *err);
/* The same, after the later failure `err`. Returns -1. */
int rent_give_back(struct renter *renter, struct dt_err *err);
