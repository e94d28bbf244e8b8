/* Telling the user what is sent as code, and what is not. */
#pragma once

#include "coordinator/code/bundle.h"

enum inventory_detail {
    INVENTORY_BRIEF,
    INVENTORY_WHOLE
};

void inventory_show(const struct bundle *bundle, enum inventory_detail detail);
