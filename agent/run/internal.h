/* Shared by the files of `dtrain-agent run`. */
#pragma once

#include <signal.h>

#include "agent/platforms/platform.h"
#include "agent/run/flags.h"
#include "proto/message.h"

/* signals.c. Blocks those that end the job. Call before any thread starts. */
int signals_take_over(const struct run_flags *flags, struct dt_err *err);
int signals_await(int64_t deadline); /* the signal, or 0 at the deadline */
int signals_first(void);             /* that has come, or 0 */
/* DT_ECANCELLED if one comes. The pause grows with the time since `began_at`, up to a cap. */
int signals_back_off(int64_t began_at, struct dt_err *err);

/* place.c. By the flags, or else the platform. The rank is UNSET if it is to be given out. */
int place_find(struct run_flags *flags, struct place *place, struct dt_err *err);
/* Gives this node's member the places at which it may be reached. */
int place_advertise(const struct run_flags *flags, Dt__Member *own, int port, struct dt_err *err);

/* describe.c */
Dt__JobSpec *run_describe_job(const struct run_flags *flags, const struct place *place,
                              struct dt_err *err);
void run_announce(const struct run_flags *flags, const struct place *place,
                  const Dt__JobSpec *spec);

/* enlist.c. Sets the rank. The node that turns out to lead gets its `listener`. An elastic job
 * gets its first members. */
int run_enlist(const struct run_flags *flags, Dt__JobSpec *spec, struct place *place, int *listener,
               struct dt_err *err);

/* elastic.c. On the lead: waits for enough nodes, and makes them the members. */
int elastic_gather(const struct run_flags *flags, Dt__JobSpec *spec, const struct place *place,
                   int listener, struct dt_err *err);
/* On another node: one try. DT_ELIMIT if the job runs, and has yet to make room. */
int elastic_ask_to_join(const struct run_flags *flags, Dt__JobSpec *spec, struct place *place,
                        struct dt_err *err);
/* From the job as it was described, before either of those. */
Dt__Roster *elastic_roster(struct pool *pool, const Dt__JobSpec *spec, const struct place *place);
