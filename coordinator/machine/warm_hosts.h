/* Hosts that have pulled an image for this laptop lately, and so probably still have it. No
 * provider says which images a host has. */
#pragma once

#include "coordinator/machine/provider.h"

void warm_hosts_add(const struct machine *machine); /* once it has come up */
void warm_hosts_mark(struct offers *offers);        /* sets `has_image` */
