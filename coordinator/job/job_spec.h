/* From a job's settings to what each agent is told. */
#pragma once

#include "coordinator/cluster/members.h"
#include "coordinator/code/bundle.h"
#include "lib/settings/job_settings.h"

/* Who looks after the job, which decides what is kept and limited unasked. */
enum attendance {
    ATTENDED,    /* by a person, so nothing is kept or limited unless a flag asks for it */
    SUPERVISED,  /* all that the job writes is kept */
    AGENTS_ALONE /* at a platform or in containers, where only the named folders are */
};

int job_check_has_command(const struct settings *settings, struct dt_err *err);
/* All that can be settled on the laptop, so that a mistake is caught before any node is touched.
 * A bundle that has a folder already is taken as it is. */
Dt__JobSpec *job_spec_draft(struct pool *pool, const struct settings *settings,
                            enum attendance attendance, struct bundle *bundle, struct dt_err *err);
/* Once it is known whether the machines are rented: the setup of a job that was given none. */
int job_spec_choose_setup(struct pool *pool, const struct settings *settings,
                          const struct bundle *bundle, Dt__JobSpec *spec, struct dt_err *err);
/* Once the data has been taken out of the code: lets a node tell why a file is missing. */
void job_spec_list_left_out(struct pool *pool, const struct bundle *bundle, Dt__JobSpec *spec);
char *job_spec_new_id(struct pool *pool, const char *name);
/* A draft with only the variables and the network settings. */
Dt__JobSpec *job_spec_for_check(struct pool *pool, const struct settings *settings,
                                struct dt_err *err);
/* Asks before a large folder is sent, once for a given size. */
int job_check_size(struct pool *pool, const struct settings *settings, struct cluster *cluster,
                   const struct bundle *bundle, struct dt_err *err);
