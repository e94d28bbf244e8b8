/* The HTTP store at which Horovod's workers meet, for one attempt. As with horovodrun's, whoever
 * can reach the port may use it. It holds 64 MiB, in values of up to 1 MiB. */
#pragma once

#include "agent/worker/contract.h"

struct horovod_store;

struct horovod_store *horovod_store_open(const Dt__JobSpec *job, const struct placement *place,
                                         struct dt_err *err);
int horovod_store_listener(const struct horovod_store *store);
void horovod_store_close(struct horovod_store **store);
