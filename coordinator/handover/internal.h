/* Shared by the files of this folder. */
#pragma once

#include "coordinator/handover/handover.h"

/* In the stand-in's workspace. */
#define THEIR_HOME "home"
#define THEIR_KEYS "keys"
#define THEIR_RESULTS "results"
#define THEIR_DATA "data"

#define RESULTS_FORGONE "results-forgone" /* an empty file */
#define STAND_IN_RECORD "stand-in.json"   /* in the run's folder */

/* record.c */
int stand_in_save(const struct stand_in *stand_in, const struct run *run, struct dt_err *err);
int stand_in_load(struct stand_in *stand_in, const struct run *run, struct dt_err *err);
void stand_in_forget(const struct run *run);

enum sighting {
    NOT_LOOKED = 1,
    BEING_HANDED_OVER = 2,
    SEEN_AT_WORK = 4,
    SEEN_ENDED = 8,
    NOT_REACHED = 16
};

/* The follower says what it has just seen, and commands read that if it is recent. */
void sighting_save(const struct run *run, enum sighting sighting);
enum sighting sighting_load(const struct run *run);
bool follower_is_dismissed(const struct run *run); /* and forgets that it was */

/* stand_in.c */
bool stand_in_is_rented(const struct stand_in *stand_in);
int stand_in_open_cluster(struct stand_in *stand_in, enum cluster_purpose purpose,
                          struct dt_err *err);
/* Finds it and surveys it, starting it or its agent if need be. DT_ENOTFOUND if it has gone. */
int stand_in_reach(struct stand_in *stand_in, struct dt_err *err);
/* Runs a script in its workspace, or before it has one in its home. Returns what that printed. */
const char *stand_in_ask(struct stand_in *stand_in, const char *script, struct dt_err *err);
int stand_in_examine(struct stand_in *stand_in, struct dt_err *err); /* a host of the user's */
void stand_in_survive_reboots(struct stand_in *stand_in);
int stand_in_dismiss(struct stand_in *stand_in, struct dt_err *err); /* leaves nothing there */
const char *stand_in_folder(struct stand_in *stand_in);              /* from its home */
/* From its workspace. */
char *their_run_path(struct pool *pool, const struct stand_in *stand_in, const char *name);
void stand_in_warn_of_leftovers(struct stand_in *stand_in, const struct dt_err *why);
void stand_in_free_replies(struct stand_in *stand_in); /* of which a week would make gigabytes */

/* keys.c */
int keys_gather(struct stand_in *stand_in, const struct cluster *cluster,
                const Dt__StoredData *data, struct dt_err *err);
int keys_write(const struct stand_in *stand_in, const char *run_key, const char *folder,
               struct dt_err *err);
const char *run_key_make(const struct run *run, struct dt_err *err); /* its path */
const char *run_key_path(const struct run *run);

/* program.c. Copies dtrain, and perhaps ssh, with every library that they load. */
int program_pack(const char *folder, bool with_ssh, struct dt_err *err);

/* homecoming.c */
int homecoming_mirror(struct stand_in *stand_in, const struct run *run, bool with_logs,
                      struct dt_err *err);
/* Brings the results, the saves and the accounts. Sets `*ending` unless the run has yet to end. */
int homecoming_fetch_all(struct stand_in *stand_in, struct run *run, cJSON **ending,
                         struct dt_err *err);
/* Once the stand-in has been dismissed. Returns the exit code. */
int homecoming_conclude(struct run *run, const cJSON *ending, bool as_json);
