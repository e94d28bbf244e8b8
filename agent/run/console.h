/* Where the workers' output goes: stdout and stderr, and the files of --redirects and --tee. */
#pragma once

#include "agent/run/flags.h"
#include "lib/job/job_state.h"
#include "lib/job/log_record.h"

struct console {
    const char *folder, *role, *prefix_template; /* the former is NULL if there are no files */
    uint32_t attempt;
    struct outlet {
        bool to_file, to_console, has_prefix, is_mid_line;
        int fd;
    } outlets[2 * JOB_WORKER_LIMIT]; /* by a record's source */
};

int console_open(struct console *console, const struct run_flags *flags, const char *job_id,
                 struct dt_err *err);
void console_show(struct console *console, const struct log_record *record, uint32_t first_rank);
