/* The parts of the Stage, ListData and ReadData calls, for either end. */
#pragma once

#include "common/clock.h"
#include "proto/rpc.h"
#include "storage/staging.h"

#define STAGE_PATIENCE_MS MINUTES(3)
#define GIVING_PATIENCE_MS MINUTES(20) /* the taker stops to check each large file */

/* Sends its objects and ranges in as many steps as it takes, and all else with the last. */
int steps_send_list(struct rpc_call *call, const Dt__StageStep *whole, struct dt_err *err);
/* Puts such a list together again. `progress`, which may be NULL, sees the steps that come first.
 */
Dt__StageStep *steps_receive_list(struct rpc_call *call, struct pool *pool,
                                  void (*progress)(void *context, const Dt__StageStep *step),
                                  void *context, struct dt_err *err);

/* The sender's copy of a set. */
struct supply {
    const Dt__DataSet *set;
    /* Writes all of the range and returns 0; or 1 if it lacks some. */
    int (*read)(void *context, const Dt__Object *object, const Dt__Range *range,
                struct byte_sink to, struct dt_err *);
    void *context;
    struct transfer_meter meter;
};

int steps_give(struct rpc_call *call, const struct supply *supply, struct ranges ranges,
               struct dt_err *err);
int supply_from_file(int fd, const Dt__Range *range, struct byte_sink to, struct dt_err *err);
/* What is skipped or damaged is still missing afterwards, and `problem` says why. */
int steps_take(struct rpc_call *call, struct staging *staging, const Dt__DataSet *set,
               struct ranges ranges, struct dt_err *problem, struct dt_err *err);
