/* What --params says about a cluster before it is rented. */
#pragma once

#include "coordinator/cluster/renter.h"

/* 0 if it was not given. */
int forecast_read_params(const struct settings *settings, double *parameters, struct dt_err *err);
/* Says what the gradients would take on the offers that are about to be rented, and names one
 * machine with as many GPUs if that is the better buy. */
void forecast_show(const struct settings *settings, const struct renter *renter, double parameters);
/* The gigabytes an hour that each node would send, by which offers are compared. */
double forecast_traffic(const struct settings *settings, double parameters);
