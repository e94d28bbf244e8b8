/* A sweep's trial: its name, and its parameters in the places that are marked {NAME}. */
#pragma once

#include "proto/message.h"

#define TRIAL_PLACEHOLDER "trial" /* which every trial has, for its name */

enum {
    TRIAL_LIMIT = 10000, /* in one sweep */
    TRIAL_NUMBER_LIMIT = 1000000
};

char *trial_name(struct pool *pool, uint32_t number);            /* "trial-007" */
bool trial_name_parse(const char *text, uint32_t *number);       /* that, or the number alone */
char *trial_describe(struct pool *pool, const Dt__Trial *trial); /* "lr=1e-3 seed=0" */
bool sweep_is_sound(const Dt__JobSpec *spec);                    /* as another program sent it */
#define NO_SUCH_TRIAL SIZE_MAX
size_t sweep_place_of(const Dt__Sweep *sweep, uint32_t number);             /* among its trials */
const Dt__Trial *sweep_find_trial(const Dt__Sweep *sweep, uint32_t number); /* or NULL */

size_t parameter_name_length(const char *text); /* of the name that the text starts with */
/* The names in braces, but not those of a shell's ${NAME}. */
void placeholders_find(struct pool *pool, const char *text, struct strings *names);
/* Fills in the job's arguments, variables, --resume-args and --then. A value stays one piece of
 * text, also in what a shell will read. The job's lists are replaced, and not changed. */
void trial_fill_in(struct pool *pool, const Dt__Trial *trial, Dt__JobSpec *spec);
