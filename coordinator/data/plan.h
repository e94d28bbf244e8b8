/* A job's data and bucket, as this laptop was told of them. Sources are listed once, so that every
 * node gets the same, however much later it comes. */
#pragma once

#include "coordinator/cluster/node.h"
#include "coordinator/code/bundle.h"

/* From the values of --data. Takes a folder that is data out of the code, and tells the job. */
Dt__StoredData *data_plan_make(struct pool *pool, const struct strings *given,
                               struct bundle *bundle, Dt__JobSpec *draft, struct dt_err *err);
/* If the laptop has much to send, says how long that takes and what waiting machines cost. */
void data_plan_show_upload(const Dt__StoredData *plan, double price_per_hour);
void uplink_remember(uint64_t bytes, int64_t took_ms);

/* This and data_plan_forget() also begin and end the care of the bucket's old blocks. */
int data_plan_save(const char *cluster, Dt__StoredData *plan, struct dt_err *err);
/* Empty if there is none, and NULL if it cannot be read. */
Dt__StoredData *data_plan_load(struct pool *pool, const char *cluster, struct dt_err *err);
void data_plan_forget(const char *cluster);
/* For a job that is taken up. If the node has other data than the laptop's plan, its list is kept,
 * without any source: a node must not choose what the laptop reads or signs. */
int data_plan_learn(const char *cluster, struct node *node, const Dt__JobSpec *spec,
                    struct dt_err *err);
