/* Shared by the files of the runpod provider. */
#pragma once

#include "coordinator/providers/runpod/api.h"

/* Inside the container. RunPod maps each to another outside, anew at every start. */
#define RUNPOD_SSH_PORT 22
#define RUNPOD_CALL_PORT 7070
#define RUNPOD_STREAM_PORT 7071

#define RUNPOD_ID_LIMIT 64

/* offers.c */
int runpod_search(struct provider *provider, const struct requirements *requirements,
                  struct offers *out, struct dt_err *err);
/* RunPod's own id for the offer's GPU. */
const char *runpod_gpu_id(struct provider *provider, const struct offer *offer, struct dt_err *err);
/* Sets `region`, and `location` with the country at its end. */
void runpod_locate(struct pool *pool, const char *data_centre, struct offer *offer);
/* Dollars an hour for the two disks. */
double runpod_disk_price(double volume_gb, double container_gb, bool is_stopped);

/* pods.c */
int runpod_list(struct provider *provider, struct machines *out, struct dt_err *err);

/* container.c */
/* Adds the name, the variables, the disks, the ports and the start command to a request. */
void runpod_furnish(cJSON *request, const char *public_key, const struct offer *offer,
                    const struct slot *slot);
/* Has a running pod copy the results that lie on its container's disk to its volume. */
int runpod_shelter_results(const struct machine *machine, struct dt_err *err);
/* Reads back the slot and the offer, and fills in how to start the agent there. */
void runpod_read_furnishing(struct pool *pool, const cJSON *pod, struct machine *machine);

/* seals.c. A pod counts as used unless its seal is there. */
int runpod_seal(const char *tag, const char *image, struct dt_err *err);
int runpod_unseal(const char *tag, struct dt_err *err);
/* Returns the seals, for runpod_seal_age(). */
cJSON *runpod_list_seals(struct dt_err *err);
/* In seconds, or -1 if that pod has none. */
int64_t runpod_seal_age(const cJSON *seals, const char *tag);
/* Removes an old one whose pod has gone, if it can. */
void runpod_tidy_seals(const cJSON *seals, struct machines pods);

/* host_log.c. The status of a pod that cannot start shows nothing wrong, so this sets the state and
 * the detail of a booting one from its host's log. Reads the log only if `may_ask`, and then clears
 * that. */
void runpod_consult_host_log(struct pool *pool, struct machine *machine, bool *may_ask);
