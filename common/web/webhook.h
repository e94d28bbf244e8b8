/* News of a job, as JSON that Slack and its imitators take. The address is a secret. */
#pragma once

#include "common/err.h"

#define WEBHOOK_VARIABLE "DTRAIN_NOTIFY"
#define WEBHOOK_PATIENCE_MS SECONDS(20)

int webhook_check(const char *url, struct dt_err *err);
/* `event` is succeeded, failed, stopped, lost or budget. Tries for up to WEBHOOK_PATIENCE_MS. */
int webhook_post(const char *url, const char *job_id, const char *event, const char *text,
                 struct dt_err *err);
