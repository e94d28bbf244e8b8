/* Which offers to take first. */
#pragma once

#include "coordinator/machine/provider.h"

double job_hours(const struct requirements *job); /* as it says, or as is assumed */
/* What a job would cost on the offer: rent and disk, also while it downloads, and traffic. */
double offer_job_cost(const struct offer *offer, const struct requirements *job);
void offers_sort_by_job_cost(struct offers *offers, const struct requirements *job);

/* The machines that new ones are to work with. */
struct company {
    const struct offer *like; /* one of them, or NULL */
    double price_per_hour;    /* of all that wait while a new one downloads */
};

/* Orders offers by that cost, keeping one for each host. For `count` machines it favours one GPU
 * model, and machines that are close to each other. */
void offers_rank(struct offers *offers, size_t count, const struct requirements *job,
                 struct company company);
