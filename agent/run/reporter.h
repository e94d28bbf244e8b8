/* What `--journal` and `--report-dir` tell a coordinator that cannot call this node. */
#pragma once

#include "agent/run/flags.h"
#include "agent/service/service.h"
#include "lib/job/log_record.h"

struct reporter {
    const struct run_flags *flags;
    struct service *service;
    uint32_t node;
    uint32_t attempt, first_rank;
    struct monitor lock; /* for writing */
    uint64_t lines_written;
    bool is_closed;
};

/* Call once the service has its job. Does nothing unless one of those flags was given. */
void reporter_start(struct reporter *reporter, const struct run_flags *flags,
                    struct service *service, uint32_t node);
void reporter_add_record(struct reporter *reporter, const struct log_record *record,
                         struct buf *out);
/* Of this node, in the record's attempt. */
uint32_t reporter_first_rank(struct reporter *reporter, const struct log_record *record);
void reporter_write(struct reporter *reporter, const struct buf *lines);
void reporter_finish(struct reporter *reporter, bool was_signalled);
