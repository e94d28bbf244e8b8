/* What every command does first for the runs that have been handed over. */
#include "coordinator/handover/internal.h"

#include <fcntl.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define FIRST_LOOK_MS SECONDS(20)
#define STARTING_MS SECONDS(5) /* for a new follower to take the lock */
#define POLL_MS 50

static bool load_if_handed_over(struct pool *pool, const char *cluster, struct run *run)
{
    return text_is_name(cluster, CLUSTER_NAME_LIMIT) &&
           run_load(pool, cluster, run, &(struct dt_err){0}) == 0 && run_is_handed_over(run);
}

struct strings handover_list_clusters(struct pool *pool)
{
    struct strings all = {0}, found = {0};
    struct run run;
    folder_list(pool, AT_FDCWD, home_path(pool, "clusters"), &all, &(struct dt_err){0});
    for (size_t i = 0; i < all.count; i++)
        if (file_exists(home_path(pool, "clusters/%s/run/" STAND_IN_RECORD, all.items[i])) &&
            load_if_handed_over(pool, all.items[i], &run))
            strings_add(pool, &found, all.items[i]);
    return found;
}

/* Returns when the follower has let the run go, has left, or has seen none of those sightings. */
static void await_follower(const struct run *run, unsigned sightings, int64_t deadline)
{
    for (int64_t seen_at = clock_ms(); clock_left(deadline) && clock_ms() - seen_at < STARTING_MS;
         clock_sleep(POLL_MS)) {
        if (!run_is_handed_over(run) || !(sighting_load(run) & sightings))
            return;
        seen_at = run_has_supervisor(run->cluster) ? clock_ms() : seen_at;
    }
}

static void say_how_it_ended(struct pool *pool, const struct run *known)
{
    struct run run;
    const Dt__JobStatus *outcome = run_load_outcome(known);
    if (load_if_handed_over(pool, known->cluster, &run))
        say_warning("the results of run %s are still with its supervisor; `dtrain supervise "
                    "--cluster %s` says why",
                    known->id, known->cluster);
    else if (outcome)
        say("run %s has %s%s%s; `dtrain cost %s` gives its receipt", known->id,
            job_state_name(outcome->state),
            file_exists(known->output) ? ", and its results are in " : "",
            file_exists(known->output) ? known->output : "", known->id);
}

static void await_results(struct pool *pool, const struct run *run)
{
    await_follower(run, SEEN_ENDED, NEVER);
    say_how_it_ended(pool, run);
}

void handover_catch_up(const char *program)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings clusters = handover_list_clusters(&pool);
    for (size_t i = 0; i < clusters.count; i++) {
        struct run run;
        struct dt_err err;
        if (!load_if_handed_over(&pool, clusters.items[i], &run))
            continue;
        if (!run_has_supervisor(run.cluster)) {
            sighting_save(&run, NOT_LOOKED);
            if (run_supervise_in_background(&run, program, NULL, &err) < 0)
                say_warning("run %s cannot be followed: %s", run.id, err.msg);
        }
        await_follower(&run, NOT_LOOKED, clock_after(FIRST_LOOK_MS));
        enum sighting sighting = sighting_load(&run);
        if (sighting == NOT_REACHED)
            say_warning(
                "the supervisor of run %s cannot be reached; if it is gone for good, `dtrain "
                "supervise --cluster %s --take-back`",
                run.id, run.cluster);
        if (sighting == SEEN_ENDED)
            say("fetching the results of run %s from its supervisor", run.id);
        if (sighting == SEEN_ENDED || !run_is_handed_over(&run))
            await_results(&pool, &run);
    }
}

void handover_await_end(const struct run *run, int64_t deadline)
{
    AUTO(pool_free) struct pool pool = {0};
    await_follower(run, ~(unsigned)NOT_REACHED, deadline);
    if (sighting_load(run) == NOT_REACHED)
        say_warning("the supervisor cannot be reached, so it has not ended the run; `dtrain "
                    "supervise --cluster %s --take-back` does that from here",
                    run->cluster);
    else if (clock_left(deadline))
        say_how_it_ended(&pool, run);
}
