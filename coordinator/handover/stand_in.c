/* Finding the stand-in, judging it and giving it up. */
#include "coordinator/handover/internal.h"

#include <string.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/cluster/teardown.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/machine/shell.h"
#include "coordinator/machine/ssh_address.h"
#include "coordinator/ui/say.h"

#define PATIENCE_MS SECONDS(60)
#define MARK "dtrain-says" /* a login may print anything before */

static const struct provider_ops own_host = {.name = "supervisor"};

void stand_in_close(struct stand_in *stand_in)
{
    node_free(&stand_in->own);
    cluster_close(&stand_in->cluster);
    pool_free(&stand_in->pool);
}

bool stand_in_is_rented(const struct stand_in *stand_in)
{
    return provider_exists(stand_in->name);
}

const char *stand_in_folder(struct stand_in *stand_in)
{
    return pool_printf(&stand_in->pool, ".dtrain/supervisors/%s", stand_in->run_id);
}

char *their_run_path(struct pool *pool, const struct stand_in *stand_in, const char *name)
{
    return pool_printf(pool, THEIR_HOME "/clusters/%s/run/%s", stand_in->cluster_name, name);
}

int stand_in_open_cluster(struct stand_in *stand_in, enum cluster_purpose purpose,
                          struct dt_err *err)
{
    cluster_close(&stand_in->cluster);
    stand_in->cluster = (struct cluster){0};
    stand_in->node = NULL;
    const char *name = pool_printf(&stand_in->pool, "supervisor-%s", stand_in->run_id);
    return cluster_open(&stand_in->cluster, name, stand_in->name, purpose, err);
}

/* All that dtrain puts there is in one folder, and nothing listens on its network. */
static int describe_host(struct stand_in *stand_in, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    const char *folder = stand_in_folder(stand_in);
    struct machine machine = {&own_host,
                              stand_in->name,
                              stand_in->cluster_name,
                              .ssh_key = stand_in->ssh_key,
                              .agent_path = path_join(pool, folder, "dtrain-agent"),
                              .state_folder = path_join(pool, folder, "state")};
    STRINGS_ADD(pool, &machine.agent_flags, "--listen", "127.0.0.1", "--workspace",
                path_join(pool, folder, "work"));
    if (ssh_address_read(pool, &machine, err) < 0)
        return dt_wrap(err, "--supervisor");
    node_init(&stand_in->own, &machine);
    stand_in->own.effort = RESTART_ONLY;
    stand_in->node = &stand_in->own;
    return 0;
}

static int find_rented(struct stand_in *stand_in, struct dt_err *err)
{
    struct cluster *cluster = &stand_in->cluster;
    if (stand_in_open_cluster(stand_in, TO_USE, err) < 0 ||
        cluster_list(cluster, RESTART_ONLY, err) < 0)
        return -1;
    struct nodes nodes = cluster->nodes;
    if (cluster_wake(cluster, &nodes, &(struct strings){0}, err) < 0)
        return -1;
    if (!nodes.count)
        return dt_fail(err, DT_ENOTFOUND, NULL, "%s no longer lists it", stand_in->name);
    stand_in->node = nodes.items[0];
    return 0;
}

int stand_in_reach(struct stand_in *stand_in, struct dt_err *err)
{
    bool is_rented = stand_in_is_rented(stand_in);
    if (!stand_in->node && (is_rented ? find_rented : describe_host)(stand_in, err) < 0)
        return -1;
    stand_in->node->hurried = true;
    int result = node_survey(stand_in->node, false, err);
    stand_in->node->hurried = false;
    if (result < 0 && is_rented) { /* only a listing shows that it has stopped, or gone */
        stand_in->node = NULL;
        err->code = DT_EUNAVAILABLE;
    }
    return result;
}

void stand_in_free_replies(struct stand_in *stand_in)
{
    struct node *node = stand_in->node;
    if (!node || !node->route)
        return;
    struct pool old = node->pool;
    node->pool = (struct pool){0};
    node->route = message_copy(&node->pool, node->route);
    node->status = NULL;
    pool_free(&old);
}

const char *stand_in_ask(struct stand_in *stand_in, const char *script, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    const struct node *node = stand_in->node;
    const char *folder = node->status ? text_shell_quote(pool, node->status->workspace) : "";
    AUTO(captured_free) struct captured said = {0};
    size_t route = node_ssh_route(node);
    if (shell_run(&node->machine, &route,
                  pool_printf(pool, "cd %s && echo " MARK " && { %s\n}", folder, script), NULL, 0,
                  PATIENCE_MS, &said, err) < 0)
        return NULL;
    const char *reply = strstr(buf_text(&said.output), MARK "\n");
    if (reply && said.exit_code == 0)
        return text_trim(pool_string(pool, reply + strlen(MARK "\n")));
    shell_explain(&said.errors, err);
    return NULL;
}

/* Prints the name of the marketplace whose container this is. A login may lack its variables. */
static const char *marketplace_test(struct pool *pool)
{
    struct strings lines = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if ((*ops)->marketplace.host_variable)
            strings_add(
                pool, &lines,
                pool_printf(pool,
                            "{ env; cat /etc/environment; tr '\\000' '\\n' </proc/1/environ; } "
                            "2>/dev/null | grep -q '^%s=' && echo 'rented from %s'",
                            (*ops)->marketplace.host_variable, (*ops)->name));
    return strings_join(pool, &lines, "\n");
}

static bool is_reached_alike(const struct machine *listed, const struct ssh_route *route)
{
    for (size_t i = 0; i < listed->ssh_route_count; i++)
        if (text_equal(listed->ssh_routes[i].host, route->host) &&
            listed->ssh_routes[i].port == route->port)
            return true;
    return false;
}

static const char *find_in_listings(struct stand_in *stand_in)
{
    struct provider_list in_use = providers_in_use();
    for (size_t i = 0; i < in_use.count; i++) {
        struct provider provider = {in_use.items[i], .pool = &stand_in->pool};
        struct machines listing = {0};
        if (!provider.ops->marketplace.key_variable ||
            provider.ops->list(&provider, &listing, &(struct dt_err){0}) < 0)
            continue;
        for (size_t m = 0; m < listing.count; m++)
            if (is_reached_alike(&listing.items[m], stand_in->node->machine.ssh_routes))
                return provider.ops->name;
    }
    return NULL;
}

int stand_in_examine(struct stand_in *stand_in, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    if (describe_host(stand_in, err) < 0)
        return -1;
    const char *market = find_in_listings(stand_in);
    const char *script =
        pool_printf(pool, "uname -sm\ncommand -v ssh >/dev/null || echo 'no ssh'\n%s\ntrue",
                    marketplace_test(pool));
    char *said = market ? "" : (char *)stand_in_ask(stand_in, script, err);
    if (!said)
        return dt_wrap(err, "--supervisor %s", stand_in->name);
    if (strstr(said, "rented from "))
        market = strstr(said, "rented from ") + strlen("rented from ");
    if (market)
        return dt_fail(err, DT_EUSAGE, "a machine of your own, or --supervisor aws",
                       "%s is rented from %.20s, and its owner could read your keys there",
                       stand_in->name, market);
    stand_in->lacks_ssh = strstr(said, "no ssh");
    struct utsname own;
    uname(&own);
    const char *theirs = text_split(&said, '\n');
    if (!text_equal(theirs, pool_printf(pool, "%s %s", own.sysname, own.machine)))
        return dt_fail(err, DT_EUNSUPPORTED, "--supervisor aws",
                       "%s is %.40s, and cannot run this laptop's dtrain, which is for %s %s",
                       stand_in->name, theirs, own.sysname, own.machine);
    return 0;
}

void stand_in_survive_reboots(struct stand_in *stand_in)
{
    struct dt_err err;
    const char *way = stand_in_ask(stand_in, "sh autostart.sh add", &err);
    if (way && *way)
        say("%.20s starts it again after a reboot", way);
    else
        say_warning(
            "%s offers neither cron nor systemd, so after a reboot its supervisor waits for "
            "this laptop's next command",
            stand_in->name);
}

static int destroy_rented(struct stand_in *stand_in, struct dt_err *err)
{
    struct cluster *cluster = &stand_in->cluster;
    if (stand_in_open_cluster(stand_in, TO_USE, err) < 0 ||
        cluster_list(cluster, ONLY_LOOK, err) < 0)
        return -1;
    if (teardown_destroy(cluster->nodes))
        return nodes_report(cluster->nodes, err);
    return path_remove(home_path(&stand_in->pool, "clusters/%s", cluster->name), err);
}

int stand_in_dismiss(struct stand_in *stand_in, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    if (stand_in_is_rented(stand_in))
        return destroy_rented(stand_in, err);
    if (!stand_in->node && describe_host(stand_in, err) < 0)
        return -1;
    struct node *node = stand_in->node;
    const char *folder = text_shell_quote(pool, stand_in_folder(stand_in));
    node_disconnect(node);
    node->status = NULL;
    const char *script =
        pool_printf(pool,
                    "[ ! -e %s/work/autostart.sh ] || sh %s/work/autostart.sh remove\n"
                    "rm -rf %s && { rmdir -p .dtrain/supervisors 2>/dev/null; true; }",
                    folder, folder, folder);
    if (bootstrap_stop(&node->machine, FORGET_STATE, err) < 0 ||
        !stand_in_ask(stand_in, script, err))
        return -1;
    node_forget_route(&node->machine);
    return 0;
}

void stand_in_warn_of_leftovers(struct stand_in *stand_in, const struct dt_err *why)
{
    if (stand_in_is_rented(stand_in))
        say_warning(
            "the supervisor's machine MAY STILL BE BILLING (%s); `dtrain destroy --provider "
            "%s --cluster supervisor-%s` fetches what it holds and ends that",
            why->msg, stand_in->name, stand_in->run_id);
    else
        say_warning("%s may still have your keys and results (%s); they are in ~/%s there, and "
                    "deleting that folder ends its supervisor",
                    stand_in->name, why->msg, stand_in_folder(stand_in));
}
