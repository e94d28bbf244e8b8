/* A slot as one line of text, which a provider keeps with the machine.
 *
 * It is "dtrain1:CLUSTER:INDEX:TAG", then ":used" once a program has run. The machine itself adds
 * ":over:JOB" or ":idle:JOB". The 1 is the version. */
#pragma once

#include "coordinator/machine/provider.h"

#define LABEL_PREFIX "dtrain1"

char *label_write(struct pool *pool, struct slot slot, bool used);
/* Leaves the machine as it is if the label is a stranger's. */
void label_read(struct pool *pool, const char *label, struct machine *machine);
/* Reads "over:JOB" or "idle:JOB". */
void label_read_mark(struct pool *pool, const char *mark, struct machine *machine);
