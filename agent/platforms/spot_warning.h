/* The notice that EC2 gives two minutes before it takes a spot instance back. */
#pragma once

#include "common/base.h"

#define SPOT_WARNING_TEXT "AWS is about to take its machine back"

/* From a thread of its own: once the notice stands, calls `warn` every few seconds, for as long as
 * that returns true. */
void spot_warning_watch(bool (*warn)(void *context), void *context);
