/* Shows log records. Workers' and setup's output goes to one stream, dtrain's notes to another. */
#pragma once

#include <stdio.h>

#include "lib/job/log_record.h"

enum log_style {
    LOG_PREFIXED,
    LOG_RAW, /* the workers' bytes alone */
    LOG_JSON
};

struct printer_settings {
    FILE *output, *notes;
    enum log_style style;
    bool name_nodes; /* ranks alone would be ambiguous */
    bool only_tail;  /* of what comes before the first pause, show only the last `tail` lines */
    size_t tail;
};

#define NO_NODE UINT32_MAX /* for what a platform itself has written */

struct printer;

struct printer *printer_new(struct printer_settings settings);
void printer_take(struct printer *printer, uint32_t node, const struct log_record *record);
void printer_note_loss(struct printer *printer, uint32_t node, uint64_t bytes);
/* The node has gone before its log was read to the end. */
void printer_note_gap(struct printer *printer, uint32_t node);
/* Nothing more is waiting: shows what is held back. */
void printer_pause(struct printer *printer);
bool printer_is_broken(const struct printer *printer); /* as when `| head` has had enough */
/* Shows unfinished lines too. Returns false if any output could not be written. */
bool printer_close(struct printer *printer);
