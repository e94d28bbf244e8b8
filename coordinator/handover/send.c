/* Giving a stand-in all that a supervisor needs, and starting one there. */
#include "coordinator/handover/internal.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cluster/await.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/members.h"
#include "coordinator/code/copy.h"
#include "coordinator/code/push.h"
#include "coordinator/job/start.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"
#include "storage/store.h"

#define BOOT_MS MINUTES(15)
#define NODE_TIMEOUT_MS SECONDS(30)
#define IDLE_MS                                                                                    \
    MINUTES(10) /* after which a rented one that was never given its job ends itself               \
                 */
#define LOG_LIMIT (256 * MIB)

extern const char supervise_script[], autostart_script[];

static int check_job(const struct renter *renter, const Dt__JobSpec *spec, struct dt_err *err)
{
    const struct cluster *cluster = renter->cluster;
    if (spec->sweep) /* that is resumed, or has the key in its file */
        return dt_fail(err, DT_EUSAGE, NULL, "a sweep's supervisor has to be this laptop");
    EACH_PROVIDER (provider, cluster)
        if (provider->ops->stands_alone)
            return dt_fail(err, DT_EUSAGE, NULL, "no other machine can supervise %s nodes",
                           provider->ops->name);
    if (nodes_bill(cluster->nodes))
        return dt_fail(err, DT_ESTATE, "another --cluster NAME",
                       "cluster '%s' has rented machines, which only your own SSH key opens, and "
                       "that is not sent to a supervisor",
                       cluster->name);
    for (size_t i = 0; i < renter->vacancy_count; i++)
        if (!renter->offers.items[i].provider->bills)
            return dt_fail(err, DT_EUSAGE, "`dtrain rent --provider ssh HOST` first",
                           "a supervisor cannot log in to your own hosts to set them up");
    return 0;
}

static int plan_renting(struct stand_in *stand_in, const struct settings *settings,
                        Dt__Policy *policy, struct dt_err *err)
{
    const struct provider_ops *ops = provider_find(stand_in->name, &(struct dt_err){0});
    if (!ops || !ops->ask_for_stand_in)
        return dt_fail(err, DT_EUSAGE, "--supervisor aws, or --supervisor USER@HOST",
                       ops && ops->bills ? "the owner of a machine at %s could read your keys there"
                                         : "no supervisor can be rented from %s",
                       stand_in->name);
    struct renter *renter = &stand_in->renter;
    *renter = (struct renter){
        .cluster = &stand_in->cluster, .setbacks = &stand_in->setbacks, .unvisited_ms = IDLE_MS};
    /* It holds the results and a copy of the saves, as a node does. */
    renter->requirements = (struct requirements){
        .count = 1, .ssh_key = stand_in->ssh_key, .disk_gb = settings->disk_gb, .keeps_disk = true};
    ops->ask_for_stand_in(&stand_in->pool, &renter->requirements);
    if (stand_in_open_cluster(stand_in, TO_RENT, err) < 0 || renter_plan(renter, 1, err) < 0 ||
        !ssh_key_public(&stand_in->pool, stand_in->ssh_key, err))
        return dt_wrap(err, "--supervisor %s", stand_in->name);
    policy->stand_in_price = renter->offers.items[0].price_per_hour;
    say("the supervisor runs on %s at %s, for $%.3f an hour, which counts in the budget",
        renter->offers.items[0].id, stand_in->name, policy->stand_in_price);
    return 0;
}

int handover_plan(struct stand_in *stand_in, const struct settings *settings, struct renter *renter,
                  Dt__JobSpec *spec, const Dt__StoredData *data, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    stand_in->name = settings->supervisor;
    stand_in->run_id = spec->policy->run_id;
    stand_in->cluster_name = pool_string(pool, renter->cluster->name);
    stand_in->ssh_key = settings->ssh_key ? ssh_key_find(pool, settings->ssh_key) : NULL;
    stand_in->idle_timeout_ms = spec->policy->idle_timeout_ms;
    stand_in->is_quiet = settings->quiet || settings->detach;
    if (check_job(renter, spec, err) < 0 ||
        (stand_in_is_rented(stand_in) ? plan_renting(stand_in, settings, spec->policy, err)
                                      : stand_in_examine(stand_in, err)) < 0 ||
        keys_gather(stand_in, renter->cluster, data, err) < 0)
        return -1;
    say("%s supervises, so this laptop may be shut. Until the job ends it holds:", stand_in->name);
    for (size_t i = 0; i < stand_in->key_names.count; i++)
        say("  %s", stand_in->key_names.items[i]);
    if (spec->n_secrets)
        say("  the job's %zu secret%s", spec->n_secrets, text_plural(spec->n_secrets));
    return 0;
}

static int rent(struct stand_in *stand_in, struct dt_err *err)
{
    struct cluster *cluster = &stand_in->cluster;
    struct renter *renter = &stand_in->renter;
    struct nodes ready;
    cluster->record.ssh_key = stand_in->ssh_key;
    renter_add_vacancy(renter, 0);
    if (renter_fill(renter, err) < 0 ||
        cluster_await(cluster, EVERY_NODE, (struct patience){BOOT_MS, NODE_TIMEOUT_MS}, renter,
                      &ready, err) < 0)
        return -1;
    stand_in->node = ready.items[0];
    return 0;
}

static const char *parcel_path(const struct run *run, const char *name)
{
    return home_path(run->pool, "clusters/%s/parcel/%s", run->cluster, name);
}

static int write_script(const struct run *run, const char *name, const char *text,
                        struct dt_err *err)
{
    return file_replace(parcel_path(run, name), text, strlen(text), 0700, SURVIVES_CRASH, err);
}

static int write_scripts(struct stand_in *stand_in, const struct run *run, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    const struct machine *machine = &stand_in->node->machine;
    if (write_script(run, "supervise.sh", supervise_script, err) < 0)
        return -1;
    if (stand_in_is_rented(stand_in)) /* which starts its agent at each boot by itself */
        return 0;
    const char *boot = bootstrap_script(pool, machine, "start", &machine->agent_flags);
    /* What it prints opens the agent, and cron would mail that. */
    return write_script(run, "boot.sh", pool_printf(pool, "exec >/dev/null 2>&1\n%s\n", boot),
                        err) < 0
               ? -1
               : write_script(run, "autostart.sh", autostart_script, err);
}

static int push_parcel(struct stand_in *stand_in, const struct run *run, struct dt_err *err)
{
    AUTO(bundle_close) struct bundle bundle = {.folder_fd = -1};
    return code_open_copy(parcel_path(run, ""), &stand_in->pool, &bundle, err) < 0
               ? -1
               : push_code_quietly(stand_in->node, &bundle, err);
}

/* The data that is on the laptop, as it is to lie on the stand-in. */
static Dt__StoredData *find_own_data(struct pool *pool, const Dt__StoredData *data)
{
    Dt__StoredData *own = message_copy(pool, data);
    own->n_sets = 0;
    for (size_t i = 0; i < data->n_sets; i++) {
        own->sets[i]->destination = pool_printf(pool, THEIR_DATA "/%zu", i);
        if (!store_is_address(own->sets[i]->source))
            own->sets[own->n_sets++] = own->sets[i];
    }
    return own;
}

/* A machine that cannot reach the providers would find out only once the nodes are billing. */
static int try_it_there(struct stand_in *stand_in, const struct cluster *cluster,
                        struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    const char *script = pool_printf(
        pool,
        ". " THEIR_KEYS "/variables && export HOME=\"$PWD/trial\" DTRAIN_HOME=\"$PWD/trial\" && "
        "bin/dtrain status --all --provider %s >/dev/null; code=$?; rm -rf trial; exit $code",
        cluster_provider_names(pool, cluster));
    return stand_in_ask(stand_in, script, err) ? 0 : dt_wrap(err, "trying dtrain there");
}

static int furnish(struct stand_in *stand_in, const struct run *run, struct renter *renter,
                   const Dt__StoredData *data, struct dt_err *err)
{
    const char *parcel = parcel_path(run, ""), *key = run_key_make(run, err);
    if (!key || path_remove(parcel, err) < 0 ||
        program_pack(parcel, stand_in->lacks_ssh, err) < 0 ||
        keys_write(stand_in, key, parcel_path(run, THEIR_KEYS), err) < 0)
        return -1;
    renter->requirements.ssh_key = renter->cluster->record.ssh_key = key;
    stand_in->is_furnished = true;
    if (stand_in_is_rented(stand_in) && rent(stand_in, err) < 0)
        return -1;
    say("sending dtrain to the supervisor");
    stand_in->node->effort = START_IF_STOPPED;
    struct nodes alone = {&stand_in->node, 1};
    if (node_survey(stand_in->node, false, err) < 0 || write_scripts(stand_in, run, err) < 0 ||
        push_parcel(stand_in, run, err) < 0 || try_it_there(stand_in, renter->cluster, err) < 0)
        return -1;
    return stage_data(find_own_data(&stand_in->pool, data), alone, err);
}

int handover_furnish(struct stand_in *stand_in, const struct run *run, struct renter *renter,
                     const Dt__StoredData *data, struct dt_err *err)
{
    sighting_save(run, BEING_HANDED_OVER);
    /* First, so that the next command clears up if this one is killed. */
    if (stand_in_save(stand_in, run, err) < 0 || furnish(stand_in, run, renter, data, err) < 0)
        return dt_wrap(err, "--supervisor %s", stand_in->name);
    return 0;
}

static int pack_file(const struct run *run, const char *name, struct dt_err *err)
{
    struct pool *pool = run->pool;
    const char *from = home_path(pool, "%s", name);
    const char *to = parcel_path(run, path_join(pool, THEIR_HOME, name));
    struct stat info;
    if (stat(from, &info) < 0)
        return 0;
    if (folder_make(path_parent(pool, to), 0700, err) < 0)
        return -1;
    if (S_ISDIR(info.st_mode))
        return checkpoint_cache_share(from, to, err);
    return link(from, to) < 0 ? dt_fail_errno(err, "cannot make %s", to) : 0;
}

/* The files that name the laptop's paths are written anew. */
static int pack_with_their_paths(struct stand_in *stand_in, const struct run *run,
                                 const Dt__StoredData *data, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    const char *workspace = stand_in->node->status->workspace;
    const char *cluster =
        parcel_path(run, pool_printf(pool, THEIR_HOME "/clusters/%s", run->cluster));
    Dt__StoredData *plan = message_copy(pool, data);
    for (size_t i = 0; i < plan->n_sets; i++)
        for (size_t k = 0; !store_is_address(plan->sets[i]->source) && k < plan->sets[i]->n_objects;
             k++)
            plan->sets[i]->objects[k]->origin = pool_printf(
                pool, "%s/" THEIR_DATA "/%zu/%s", workspace, i, plan->sets[i]->objects[k]->path);
    struct cluster_record record;
    if (cluster_record_load(pool, run->cluster, &record, err) < 0 ||
        message_save(path_join(pool, cluster, "data"), plan, SURVIVES_CRASH, err) < 0)
        return -1;
    record.ssh_key =
        pool_printf(pool, "%s/" THEIR_KEYS "/%s", workspace, path_base(run_key_path(run)));
    return cluster_record_write(path_join(pool, cluster, CLUSTER_RECORD), &record, err);
}

static int pack_home(struct stand_in *stand_in, const struct run *run, const Dt__StoredData *data,
                     struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    static const char *const of_cluster[] = {"run", "routes", "ssh", "agent", "aws.json"};
    struct strings names = {0};
    STRINGS_ADD(pool, &names, "aws-regions", "bad-hosts.json", "warm-hosts.json",
                pool_printf(pool, "runs/%s/record", run->id),
                pool_printf(pool, "runs/%s/" RECORD_DIFF, run->id));
    for (size_t i = 0; i < COUNT_OF(of_cluster); i++)
        strings_add(pool, &names, pool_printf(pool, "clusters/%s/%s", run->cluster, of_cluster[i]));
    for (size_t i = 0; i < names.count; i++)
        if (pack_file(run, names.items[i], err) < 0)
            return -1;
    struct run theirs = *run;
    theirs.folder = parcel_path(run, their_run_path(pool, stand_in, ""));
    stand_in_forget(&theirs);
    return run_make_delegated(&theirs, err) < 0 ? -1
                                                : pack_with_their_paths(stand_in, run, data, err);
}

static Dt__JobSpec *describe_supervision(struct stand_in *stand_in)
{
    struct pool *pool = &stand_in->pool;
    struct nodes alone = {&stand_in->node, 1};
    struct strings words = {0};
    STRINGS_ADD(pool, &words, "sh", "supervise.sh", stand_in->cluster_name);
    if (stand_in->is_quiet)
        strings_add(pool, &words, "--quiet");
    Dt__JobSpec *spec = job_spec_for(pool, NEW_MESSAGE(pool, job_spec), alone);
    spec->id = pool_printf(pool, "supervisor-%s", stand_in->run_id);
    spec->name = "supervisor";
    spec->args = words.items;
    spec->n_args = words.count;
    POOL_APPEND(pool, spec->results, spec->n_results, THEIR_RESULTS);
    spec->workers = spec->cluster_size = 1;
    spec->max_restarts = INT32_MAX;
    spec->grace_ms = spec->node_timeout_ms = NODE_TIMEOUT_MS;
    spec->barrier_timeout_ms = BOOT_MS;
    spec->log_limit = LOG_LIMIT;
    spec->epoch = epoch_above(pool, NULL, nodes_highest_epoch(alone));
    if (stand_in_is_rented(stand_in)) { /* so that it stops itself at the end */
        spec->policy = NEW_MESSAGE(pool, policy);
        spec->policy->run_id = spec->id;
        spec->policy->idle_timeout_ms = MIN(stand_in->idle_timeout_ms, IDLE_MS);
    }
    return spec;
}

int handover_start(struct stand_in *stand_in, const struct run *run, const Dt__StoredData *data,
                   struct dt_err *err)
{
    struct node *node = stand_in->node;
    if (pack_home(stand_in, run, data, err) < 0 || push_parcel(stand_in, run, err) < 0 ||
        nodes_mark_used((struct nodes){&node, 1}, err) < 0 ||
        job_start_on(node, describe_supervision(stand_in), node->patience_ms, err) < 0)
        return dt_wrap(err, "--supervisor %s", stand_in->name);
    path_remove(parcel_path(run, ""), &(struct dt_err){0});
    sighting_save(run, SEEN_AT_WORK);
    say("%s has taken the job over", stand_in->name);
    if (!stand_in_is_rented(stand_in))
        stand_in_survive_reboots(stand_in);
    return 0;
}

void handover_cancel(struct stand_in *stand_in, const struct run *run)
{
    struct dt_err err;
    path_remove(parcel_path(run, ""), &err);
    bool has_asked = stand_in->renter.tags.count; /* for a machine that may not be listed yet */
    if (has_asked)
        renter_release(&stand_in->renter, &err);
    if (stand_in->is_furnished && stand_in_dismiss(stand_in, &err) < 0)
        stand_in_warn_of_leftovers(stand_in, &err);
    stand_in_forget(run);
}
