/* How far apart two machines are, as far as their offers tell. */
#pragma once

#include "coordinator/machine/provider.h"

enum distance {
    SAME_REGION, /* of one provider */
    SAME_COUNTRY,
    SAME_CONTINENT, /* or not known */
    OVERSEAS
};

enum distance offers_distance(const struct offer *one, const struct offer *other);
