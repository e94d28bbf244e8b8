/* The end date of a rented machine, at which it stops for good. */
#pragma once

#include "common/base.h"

#define RENTAL_END_TEXT "its rental is about to end"

/* Whether it is time to hand the job on. False again after the date, as the rental was extended. */
bool rental_end_is_near(void);
