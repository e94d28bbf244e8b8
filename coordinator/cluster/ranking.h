/* Which offers to take first. */
#pragma once

#include "coordinator/machine/provider.h"

/* Orders offers by what a short run would really cost, keeping one for each host. For `count`
 * machines it favours one GPU model in one region: that of `like`, unless it is NULL. */
void offers_rank(struct offers *offers, size_t count, const struct offer *like);
