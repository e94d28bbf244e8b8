/* The flags about checkpoints, hangs and money, which `deploy` and `launch` share. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/code/bundle.h"

extern const struct option_spec keeping_flags[];

enum attendance {
    ATTENDED,    /* by a person, so nothing is kept or limited unless a flag asks for it */
    SUPERVISED,  /* all that the job writes is kept */
    AGENTS_ALONE /* at a platform or in containers, where only the named folders are */
};

/* Gives the job its checkpoint settings and its policy, and takes the laptop's saves out of the
 * code. */
int keeping_apply(struct args *args, enum attendance attendance, Dt__JobSpec *draft,
                  struct bundle *bundle, struct dt_err *err);
void keeping_leave_out_saves(struct pool *pool, const Dt__JobSpec *draft, struct bundle *bundle);
/* Of its saves: "SCRIPT of project NAME-HASH". A run may go on with other arguments. */
char *keeping_owner(struct pool *pool, const Dt__JobSpec *draft, const struct bundle *bundle);
/* Of two owners of saves. Commands that name no script count as the same. */
bool keeping_is_same_script(const char *one, const char *other);
/* Fails if the job's script has succeeded on these surveyed nodes, and no flag says what then. */
int keeping_check_owner(const Dt__JobSpec *draft, struct nodes nodes, struct dt_err *err);
/* Where a spot machine's disk goes with it, even an attended job keeps its files in the provider's
 * bucket. */
int keeping_for_spot(struct pool *pool, struct cluster *cluster, struct nodes nodes,
                     Dt__JobSpec *draft, struct dt_err *err);
void keeping_warn_of_credit(struct provider *provider, const Dt__JobSpec *draft);
