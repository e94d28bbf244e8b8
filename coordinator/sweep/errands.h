/* Carrying one trial's log, curves, saves and results between its node and the laptop. One thread
 * at a time may do so for a trial. */
#pragma once

#include "coordinator/cluster/node.h"
#include "coordinator/logs/printer.h"
#include "lib/job/history.h"

struct errand {
    struct pool *pool;
    struct node *node;
    const Dt__JobSpec *spec;
    const char *results; /* the sweep's folder */
    uint32_t number;
    double price; /* of its lane, an hour */

    /* Filled in by errand_look(): */
    const Dt__TrialReport *report;
    Dt__StoredTrial *record;
    struct history curves;
};

void errand_free(struct errand *errand);
/* Brings the book up to date with how it stands, and with its log and curves. */
int errand_look(struct errand *errand, struct dt_err *err);
/* After that. Sets `on_laptop` to the newest version that is whole there. */
int errand_fetch_save(struct errand *errand, Dt__Version *on_laptop, struct dt_err *err);
/* For one that has ended. Its folder appears whole or not at all, and the book then says so. */
int errand_bring_home(struct errand *errand, struct dt_err *err);
int errand_send_save(struct errand *errand, struct dt_err *err);
/* Ends an errand_bring_home() that was cut off after the book had been told. */
int trial_put_in_place(const char *results, uint32_t number, struct dt_err *err);

/* What trials have written outside their own folders goes into node-N, if there is any. */
int sweep_fetch_shared_files(struct node *node, const char *results, struct dt_err *err);
/* As far as it has reached the laptop. */
void trial_print_log(const char *key, uint32_t number, struct printer *printer);
