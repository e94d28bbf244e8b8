/* Whether a command is for machines or for a platform. */
#include "coordinator/cli/platform/platform.h"

#include "common/env.h"
#include "coordinator/platforms/registry.h"
#include "coordinator/submit/submit.h"

/* Or a forgotten --provider would rent machines. */
static int check_none_is_for_a_platform(struct args *args, struct dt_err *err)
{
    struct strings names = settings_unhonoured(&args->pool, &args->settings, MACHINES, NULL);
    if (!names.count || args->settings.provider || env_own("DTRAIN_PROVIDER"))
        return 0;
    return dt_fail(
        err, DT_EUSAGE,
        pool_printf(&args->pool, "--provider %s", platform_names(&args->pool, NULL, "|")),
        "--%s is for a platform, and no provider was named", names.items[0]);
}

int platform_dispatch(const struct command *command, struct args *args, struct dt_err *err)
{
    const struct settings *settings = &args->settings;
    const struct platform_ops *ops = NULL;
    if (settings->backend)
        return command->run(args, err);
    if (args->all && settings->provider && !provider_exists(settings->provider))
        return refuse_provider(settings->provider, err);
    if (!args->all && choose_platform(args, command->rents ? TO_RENT : TO_USE, &ops, err) < 0)
        return -1;
    if (!ops)
        return check_none_is_for_a_platform(args, err) < 0 ? -1 : command->run(args, err);
    struct platform platform;
    if (platform_open(&platform, ops, &args->pool, settings, err) < 0)
        return -1;
    return command->at_platform(args, &platform, err);
}
