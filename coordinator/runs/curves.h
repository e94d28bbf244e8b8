/* A run's or a trial's curves on the laptop, which span its machines. */
#pragma once

#include "coordinator/base/json.h"
#include "lib/job/history.h"

/* Leaves `curves` empty if there is no such file. */
void curves_load(const char *path, struct history *curves);
void curves_save(const char *path, const struct history *curves);
/* Adds what a status shows, unless that is nothing new. */
void curves_note(struct history *curves, const Dt__Progress *progress, double dollars);

/* What had been spent at two times, between which it grew evenly where nothing better is known. */
struct spending {
    int64_t began_ms, now_ms;
    double before, now;
};

/* A node's samples are finer, and go on while the laptop is shut, so they replace those of the
 * same attempts. */
void curves_take_nodes(struct history *curves, const Dt__History *theirs, struct spending spending);

/* Adds rows of [seconds, dollars, step, loss, val_loss, attempt], as the next has them. */
void curves_add_json(cJSON *rows, const struct history *curves);
void curves_write_csv(const struct history *curves, struct buf *out);
