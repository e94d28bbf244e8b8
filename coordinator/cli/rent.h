/* The steps of `rent`, which `launch` takes too. */
#pragma once

#include "coordinator/cli/command.h"

/* Reads the flags, locks the cluster and lists it. Returns the lock. */
int rent_open(struct args *args, struct cluster *cluster, struct dt_err *err);
/* Up to `optional` of the machines that are wanted may be missing from the market. */
int rent_plan(struct renter *renter, size_t optional, struct dt_err *err);
void rent_show_plan(const struct args *args, const struct renter *renter);
/* Returns 1 to go ahead, and 0 after a dry run. */
int rent_agree(const struct args *args, struct renter *renter, struct dt_err *err);
/* On failure, and on Ctrl-C, releases what it has rented. */
int rent_spend(const struct args *args, struct renter *renter, struct dt_err *err);
