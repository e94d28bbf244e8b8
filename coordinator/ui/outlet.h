/* Output that never blocks. A pager that nobody reads, or a terminal after Ctrl-S, must not keep a
 * supervisor from replacing a node or ending a bill. */
#pragma once

#include "common/base.h"

/* From now on what stdout and stderr cannot take yet waits in memory. Call before threads start. */
void outlet_open(void);
/* The descriptor that output to `fd` ends up at. */
int outlet_destination(int fd);
/* Waits until all has been read. False if some of stdout could not be written. */
bool outlet_close(void);
