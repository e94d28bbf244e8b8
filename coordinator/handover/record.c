/* What the laptop remembers of a run's stand-in, in the run's folder. */
#include "coordinator/handover/internal.h"

#include <unistd.h>

#include "common/clock.h"

#define SIGHTING "sighting.json"
#define DISMISSED "follower-dismissed" /* an empty file */
#define RECENT_MS SECONDS(5)
#define UNREACHED_RECENT_MS SECONDS(45) /* each try may take long */

bool run_is_handed_over(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_exists(run_path(&pool, run, STAND_IN_RECORD));
}

int stand_in_save(const struct stand_in *stand_in, const struct run *run, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", stand_in->name);
    json_add_text(json, "ssh_key", stand_in->ssh_key);
    cJSON_AddBoolToObject(json, "quiet", stand_in->is_quiet);
    return json_save(run_path(&pool, run, STAND_IN_RECORD), json, err);
}

int stand_in_load(struct stand_in *stand_in, const struct run *run, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    AUTO(json_free) cJSON *json = json_load(run_path(pool, run, STAND_IN_RECORD), err);
    if (!json)
        return -1;
    stand_in->run_id = pool_string(pool, run->id);
    stand_in->cluster_name = pool_string(pool, run->cluster);
    stand_in->ssh_key = json_copy_text(pool, json, "ssh_key");
    stand_in->is_quiet = cJSON_IsTrue(json_get(json, "quiet"));
    if (!(stand_in->name = json_copy_text(pool, json, "name")))
        return dt_fail(err, DT_EPROTO, "mend or delete it", "%s is damaged",
                       run_path(pool, run, STAND_IN_RECORD));
    return 0;
}

void handover_forgo_results(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    file_replace(run_path(&pool, run, RESULTS_FORGONE), "", 0, 0600, SURVIVES_CRASH,
                 &(struct dt_err){0});
}

void stand_in_forget(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    unlink(run_path(&pool, run, STAND_IN_RECORD));
    unlink(run_path(&pool, run, SIGHTING));
    unlink(run_path(&pool, run, RESULTS_FORGONE));
}

void sighting_save(const struct run *run, enum sighting sighting)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_number(json, "seen", sighting);
    json_add_number(json, "at_ms", (double)clock_wall_ms());
    json_save(run_path(&pool, run, SIGHTING), json, &(struct dt_err){0});
}

enum sighting sighting_load(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = json_load(run_path(&pool, run, SIGHTING), &(struct dt_err){0});
    double seen = json_number(json, "seen", NOT_LOOKED);
    double age_ms = (double)clock_wall_ms() - json_number(json, "at_ms", 0);
    if (seen == SEEN_ENDED || seen == BEING_HANDED_OVER)
        return (enum sighting)seen;
    if (seen == NOT_REACHED)
        return age_ms < UNREACHED_RECENT_MS ? NOT_REACHED : NOT_LOOKED;
    return seen == SEEN_AT_WORK && age_ms < RECENT_MS ? SEEN_AT_WORK : NOT_LOOKED;
}

void handover_dismiss_follower(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    if (run_has_supervisor(run->cluster))
        file_replace(run_path(&pool, run, DISMISSED), "", 0, 0600, SURVIVES_CRASH,
                     &(struct dt_err){0});
}

bool follower_is_dismissed(const struct run *run)
{
    AUTO(pool_free) struct pool pool = {0};
    return unlink(run_path(&pool, run, DISMISSED)) == 0;
}
