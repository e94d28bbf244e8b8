#include "coordinator/cli/shared/command.h"
#include "coordinator/providers/aws/setup.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"

static void print_steps(const struct aws_setup *setup, bool as_json)
{
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    struct table table = table_new(setup->pool, "WHAT|NAME|STATE");
    for (size_t i = 0; i < setup->step_count; i++) {
        const struct aws_step *step = &setup->steps[i];
        cJSON *entry = json_add_object(json, NULL);
        json_add_text(entry, "what", step->thing);
        json_add_text(entry, "name", step->name);
        json_add_text(entry, "state", step->outcome);
        table_add(&table, "%s", step->thing);
        table_add(&table, "%s", step->name);
        table_add(&table, "%s", step->outcome);
    }
    if (as_json)
        json_print(json);
    else if (setup->step_count)
        table_print(&table);
}

static int manage_account(struct args *args, struct dt_err *err)
{
    int tears_down = command_choose_verb(args, (const char *[]){"setup", "teardown", NULL}, err);
    struct aws_place place;
    if (tears_down < 0 || home_check(err) < 0 ||
        aws_place_read(&args->pool, args->settings.region, &place, err) < 0)
        return -1;
    if (tears_down && !args->settings.dry_run &&
        !confirm(args->settings.yes, pool_printf(&args->pool,
                                                 "Remove dtrain's set-up in %s, for everyone in "
                                                 "the account?",
                                                 place.region)))
        return dt_fail(err, DT_ECANCELLED, NULL, "nothing was removed");
    struct aws_setup setup = {&args->pool, place.region, args->settings.ssh_key, args->bucket,
                              .is_dry_run = args->settings.dry_run};
    int result = (tears_down ? aws_tear_down : aws_set_up)(&setup, err);
    print_steps(&setup, args->settings.json);
    return result;
}

static const struct option_spec flags[] = {
    {"bucket", 0, OPTION_TEXT, ARG(bucket), "NAME", "default: dtrain-ACCOUNT-REGION"},
    {0},
};

const struct command aws_command = {
    .name = "aws",
    .operands = "(setup | teardown)",
    .summary = "make or remove the key pair, security group, bucket and role at AWS",
    .example = "dtrain aws setup --region us-west-2",
    .settings = {.names = "region ssh-key dry-run yes json"},
    .flags = {flags},
    .most_words = 1,
    .run = manage_account,
};
