/* A Slurm cluster at AWS, made by ParallelCluster. */
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/pcluster/record.h"
#include "coordinator/pcluster/stack.h"
#include "coordinator/providers/aws/aws.h"
#include "coordinator/ui/say.h"

#define USUAL_TIMEOUT_MS MINUTES(90)

static int64_t deadline_of(const struct args *args)
{
    return clock_after(args->timeout_ms < 0 ? USUAL_TIMEOUT_MS : args->timeout_ms);
}

/* A second region for one name would leave the first cluster billing unseen. */
static int settle_region(struct pcluster *pcluster, const char *given, struct dt_err *err)
{
    struct aws_place place;
    if (aws_place_read(pcluster->pool, given ? given : pcluster->region, &place, err) < 0)
        return -1;
    if (pcluster->region && !text_equal(pcluster->region, place.region))
        return dt_fail(err, DT_ESTATE, "another --cluster, or `dtrain pcluster delete` first",
                       "%s is in %s, not in %s", pcluster->name, pcluster->region, place.region);
    pcluster->region = place.region;
    return 0;
}

static void print_command(const struct pcluster *pcluster, const char *prefix, struct strings argv)
{
    for (size_t i = 0; i < argv.count; i++)
        argv.items[i] = text_shell_quote(pcluster->pool, argv.items[i]);
    printf("%s%s\n", prefix,
           text_printable(pcluster->pool, strings_join(pcluster->pool, &argv, " ")));
}

static struct strings reasons_of(const struct pcluster *pcluster, const struct stack *stack)
{
    struct strings reasons = {0};
    if (text_ends_with(stack->status, "_FAILED"))
        reasons = stack_reasons(pcluster, stack->status);
    if (stack->failure)
        strings_add(pcluster->pool, &reasons, stack->failure);
    return reasons;
}

static void print_stack(const struct args *args, const struct pcluster *pcluster,
                        const struct stack *stack)
{
    struct pool *pool = pcluster->pool;
    struct strings reasons = reasons_of(pcluster, stack);
    const char *const fields[][3] = {
        {"name", "name", pcluster->name},
        {"region", "region", pcluster->region},
        {"status", "status", stack->status},
        {"waiting_for", "waiting for", stack_is_changing(stack) ? stack_pending(pcluster) : NULL},
        {"head", "head node", pcluster->host ? pcluster->host : stack->head_address},
        {"head_type", "its type", stack->head_type},
        {"head_state", "its state", stack->head_state},
        {"fleet", "fleet", stack->fleet},
        {"shared", "shared", pcluster->shared},
    };
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        json_add_text(json, fields[i][0], fields[i][2]);
        if (!args->settings.json && fields[i][2])
            printf("%-12s %s\n", fields[i][1], text_printable(pool, fields[i][2]));
    }
    json_add_texts(json, "failures", &reasons);
    for (size_t i = 0; !args->settings.json && i < reasons.count; i++)
        printf("%-12s %s\n", "failure", text_printable(pool, reasons.items[i]));
    if (args->settings.json)
        json_print(json);
}

static int fail_as_stack_did(const struct pcluster *pcluster, const struct stack *stack,
                             const char *hint, struct dt_err *err)
{
    struct strings reasons = reasons_of(pcluster, stack);
    say_quoted(stderr, strings_join(pcluster->pool, &reasons, "\n"));
    return dt_fail(err, DT_EFAILED, hint, "%s in %s is %s", pcluster->name, pcluster->region,
                   stack->status);
}

static const char *take_users_config(const struct args *args, struct pcluster *fresh,
                                     struct dt_err *err)
{
    const struct pcluster_choices *choices = &args->pcluster;
    if (args->settings.given.nodes || choices->instance_type || choices->head_type ||
        choices->subnet || choices->key_pair || choices->bucket || choices->disk_gb ||
        choices->on_demand) {
        dt_err_set(err, DT_EUSAGE, "put the setting in the file",
                   "with -f, the file alone describes the cluster");
        return NULL;
    }
    const char *region = NULL, *text = pcluster_config_read(fresh, args->file, &region, err);
    if (text && region && args->settings.region && !text_equal(region, args->settings.region)) {
        dt_err_set(err, DT_EUSAGE, "leave out --region", "%s is for %s, not for %s", args->file,
                   region, args->settings.region);
        return NULL;
    }
    return text && settle_region(fresh, region ? region : args->settings.region, err) == 0 ? text
                                                                                           : NULL;
}

static const char *make_config(const struct args *args, struct pcluster *fresh, struct dt_err *err)
{
    const char *given_key = args->settings.ssh_key, *region = args->settings.region;
    const char *key = ssh_key_find(fresh->pool, given_key);
    if (key && !file_exists(key)) {
        dt_err_set(err, DT_EUSAGE, NULL, "there is no SSH key %s", key);
        return NULL;
    }
    fresh->ssh_key = key ? path_absolute(fresh->pool, key) : NULL;
    if (args->file)
        return take_users_config(args, fresh, err);
    if (settle_region(fresh, region, err) < 0)
        return NULL;
    return pcluster_config_write(fresh, args->pcluster, args->settings.nodes.most,
                                 region ? region : fresh->region, err);
}

/* The record comes first, so that a cluster is not forgotten whatever happens next. */
static int begin_creating(const struct args *args, const struct pcluster *fresh, const char *config,
                          struct dt_err *err)
{
    const char *path = pcluster_config_path(fresh);
    if ((!args->file && !args->pcluster.key_pair &&
         aws_key_import(fresh->pool, fresh->region, fresh->ssh_key, err) < 0) ||
        pcluster_save(fresh, err) < 0 ||
        file_replace(path, config, strlen(config), 0600, SURVIVES_CRASH, err) < 0)
        return -1;
    say("creating %s in %s from %s", fresh->name, fresh->region, path);
    AUTO(json_free)
    cJSON *reply = pcluster_call(fresh, "create-cluster",
                                 (const char *[]){"--cluster-configuration", path, NULL}, err);
    struct stack stack;
    struct dt_err ignored;
    if (reply || stack_describe(fresh, &stack, &ignored) < 0)
        return reply ? 0 : -1;
    if (stack_is_gone(&stack)) {
        pcluster_forget(fresh, &ignored);
        return -1;
    }
    say_warning("%s; but the cluster is there", err->msg);
    return 0;
}

static int create_cluster(const struct args *args, struct pcluster *pcluster, struct dt_err *err)
{
    struct pcluster fresh = {pcluster->pool, pcluster->cluster, pcluster->name, pcluster->region,
                             .is_recorded = true};
    const char *config = make_config(args, &fresh, err);
    if (!config)
        return -1;
    if (args->settings.dry_run) {
        const char *words[] = {"--cluster-configuration", pcluster_config_path(&fresh), NULL};
        print_command(&fresh, "# ", pcluster_argv(&fresh, "create-cluster", words));
        fputs(config, stdout);
        return 0;
    }
    struct stack stack;
    if (stack_describe(&fresh, &stack, err) < 0)
        return -1;
    if (stack_is_gone(&stack)) {
        if (pcluster_forget(pcluster, err) < 0 || begin_creating(args, &fresh, config, err) < 0)
            return -1;
        say("this takes 10 to 20 minutes; after Ctrl-C it goes on, and the same command waits "
            "again");
        *pcluster = fresh;
    } else {
        say("%s is already there, and keeps the configuration that it has", fresh.name);
        pcluster->region = fresh.region;
        pcluster->ssh_key =
            args->settings.ssh_key || !pcluster->ssh_key ? fresh.ssh_key : pcluster->ssh_key;
        pcluster->shared = pcluster->is_recorded ? pcluster->shared : fresh.shared;
        pcluster->doomed = pcluster->is_recorded ? pcluster->doomed : fresh.doomed;
        if (pcluster_save(pcluster, err) < 0)
            return -1;
    }
    if (stack_await(pcluster, deadline_of(args), &stack, err) < 0)
        return -1;
    if (!stack_is_usable(&stack))
        return fail_as_stack_did(
            pcluster, &stack, "`dtrain pcluster delete` removes what is left; then create it again",
            err);
    if (pcluster_adopt_head(pcluster, err) < 0)
        return -1;
    print_stack(args, pcluster, &stack);
    say("ready for `dtrain launch --provider slurm`; the head node bills until `dtrain pcluster "
        "delete`");
    return 0;
}

static int show_cluster(const struct args *args, struct pcluster *pcluster, struct dt_err *err)
{
    struct stack stack;
    if (settle_region(pcluster, args->settings.region, err) < 0 ||
        stack_describe(pcluster, &stack, err) < 0)
        return -1;
    if (stack_is_gone(&stack))
        return dt_fail(err, DT_ENOTFOUND, "`dtrain pcluster create`, or another --region",
                       "there is no ParallelCluster %s in %s", pcluster->name, pcluster->region);
    /* `create` may not have waited, and a head node that is restarted gets another address. */
    const char *address = pcluster->host ? strchr(pcluster->host, '@') : NULL;
    if (pcluster->is_recorded && stack_is_usable(&stack) && stack.head_address &&
        !(address && text_equal(address + 1, stack.head_address)) &&
        pcluster_adopt_head(pcluster, err) < 0)
        return -1;
    print_stack(args, pcluster, &stack);
    return 0;
}

static int ask_to_delete(const struct args *args, const struct pcluster *pcluster,
                         struct dt_err *err)
{
    const char *folders = strings_join(pcluster->pool, &pcluster->doomed, ", ");
    say("deleting %s in %s ends its jobs, and destroys its nodes' disks%s%s; buckets are kept",
        pcluster->name, pcluster->region,
        !pcluster->is_recorded ? " and any shared storage that it made"
        : *folders             ? " and all files in "
                               : "",
        folders);
    /* Unlike `destroy`, this saves no results first, so silence is not consent. */
    if (!args->settings.yes && !isatty(STDIN_FILENO))
        return dt_fail(err, DT_ECANCELLED, "`dtrain fetch` what you need, then add --yes",
                       "nothing was deleted, as there is no terminal to ask on");
    return confirm(args->settings.yes, "Delete it?")
               ? 0
               : dt_fail(err, DT_ECANCELLED, NULL, "nothing was deleted");
}

static int delete_cluster(const struct args *args, struct pcluster *pcluster, struct dt_err *err)
{
    struct stack stack;
    if (settle_region(pcluster, args->settings.region, err) < 0)
        return -1;
    if (args->settings.dry_run) {
        print_command(pcluster, "", pcluster_argv(pcluster, "delete-cluster", NULL));
        return 0;
    }
    if (stack_describe(pcluster, &stack, err) < 0)
        return -1;
    if (stack_is_gone(&stack)) {
        say("there is no ParallelCluster %s in %s", pcluster->name, pcluster->region);
        return pcluster_forget(pcluster, err);
    }
    if (!text_equal(stack.status, "DELETE_IN_PROGRESS")) {
        if (ask_to_delete(args, pcluster, err) < 0)
            return -1;
        AUTO(json_free) cJSON *reply = pcluster_call(pcluster, "delete-cluster", NULL, err);
        if (!reply && err->code != DT_ENOTFOUND)
            return -1;
    }
    if (stack_await(pcluster, deadline_of(args), &stack, err) < 0)
        return -1;
    if (!stack_is_gone(&stack))
        return fail_as_stack_did(
            pcluster, &stack, "what is left may bill: remove the obstacle, and delete again", err);
    say("deleted %s", pcluster->name);
    return pcluster_forget(pcluster, err);
}

static int manage(struct args *args, struct dt_err *err)
{
    int (*const actions[])(const struct args *, struct pcluster *,
                           struct dt_err *) = {create_cluster, show_cluster, delete_cluster};
    int verb = command_choose_verb(args, (const char *[]){"create", "status", "delete", NULL}, err);
    const char *cluster = verb < 0 ? NULL : cluster_choose_name(args->settings.cluster, err);
    struct pcluster pcluster;
    if (!cluster || pcluster_open(&args->pool, cluster, &pcluster, err) < 0)
        return -1;
    if (args->file && actions[verb] != create_cluster)
        return dt_fail(err, DT_EUSAGE, "--cluster NAME and --region REGION say which is meant",
                       "only create takes -f");
    return actions[verb](args, &pcluster, err);
}

static const struct option_spec flags[] = {
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE", "create: your own configuration"},
    {"instance-type", 0, OPTION_TEXT, ARG(pcluster.instance_type), "TYPE",
     "create: of the GPU nodes; default: g4dn.xlarge"},
    {"on-demand", 0, OPTION_SWITCH, ARG(pcluster.on_demand), NULL, "create: rather than spot"},
    {"head-type", 0, OPTION_TEXT, ARG(pcluster.head_type), "TYPE", "create: default: t3.large"},
    {"disk", 0, OPTION_COUNT, ARG(pcluster.disk_gb), "GB", "create: of /shared; default: 200"},
    {"bucket", 0, OPTION_TEXT, ARG(pcluster.bucket), "NAME",
     "create: to read and write; default: that of `dtrain aws setup`"},
    {"subnet", 0, OPTION_TEXT, ARG(pcluster.subnet), "ID", "create: default: in the default VPC"},
    {"key-pair", 0, OPTION_TEXT, ARG(pcluster.key_pair), "NAME",
     "create: default: one made from your SSH key"},
    {"timeout", 0, OPTION_DURATION, ARG(timeout_ms), "DURATION", "of the wait; default: 90m"},
    {0},
};

const struct command pcluster_command = {
    .name = "pcluster",
    .operands = "(create | status | delete)",
    .summary = "make a Slurm cluster at AWS with ParallelCluster, for --provider slurm",
    .example = "dtrain pcluster create -n 4 --instance-type g5.xlarge",
    .settings = {.names = "nodes ssh-key region dry-run yes json"},
    .flags = {flags},
    .most_words = 1,
    .run = manage,
};
