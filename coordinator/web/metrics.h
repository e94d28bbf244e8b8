#pragma once

#include "coordinator/base/json.h"

/* Appends a live view's snapshot in Prometheus's text format. What is unknown or stale is left out.
 */
void metrics_write(struct buf *out, const cJSON *view);
