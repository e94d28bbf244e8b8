/* The aws provider: the calls that change an instance, and the checks of the account. */
#include "coordinator/providers/aws/internal.h"

#include <math.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/providers/aws/setup.h"
#include "coordinator/ui/say.h"

#define PLAIN_IMAGE "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-"
#define STOPPING_MS MINUTES(5)
#define FORGETFUL_MS SECONDS(30) /* one of its servers may lag behind the one that listed it */

static struct aws_call call_about(struct pool *pool, const struct machine *machine,
                                  const char *action)
{
    struct aws_call call = {pool, AWS_EC2, aws_region_of(pool, machine->terms.region),
                            .action = action};
    aws_set(&call, "InstanceId.1=%s", machine->id);
    return call;
}

/* EC2 knows an instance for an hour after its end, so "not found" means that it may be running. One
 * that was never listed has no cluster, and its caller does the waiting. */
static int aws_destroy(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider;
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = call_about(&pool, machine, "TerminateInstances");
    for (int64_t deadline = clock_after(machine->cluster ? FORGETFUL_MS : 0);
         !aws_query(&call, err); clock_sleep(SECONDS(1))) {
        if (err->code != DT_ENOTFOUND)
            return -1;
        if (!clock_left(deadline))
            return dt_fail(err, DT_EUNAVAILABLE, NULL, "EC2 does not know %s yet", machine->id);
    }
    aws_note_ending();
    return 0;
}

static int aws_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    (void)provider;
    if (!isnan(machine->terms.bid))
        return dt_fail(err, DT_EUNSUPPORTED, "`dtrain fetch`, then `dtrain destroy`",
                       "a spot instance cannot be stopped, so %s bills until it is destroyed",
                       machine->id);
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = call_about(&pool, machine, "StopInstances");
    return aws_query(&call, err) || err->code == DT_ENOTFOUND ? 0 : -1;
}

/* One that is still stopping refuses, and a GPU instance takes minutes over that. */
static int aws_start(struct provider *provider, const struct machine *machine, double max_price,
                     struct dt_err *err)
{
    (void)provider, (void)max_price;
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = call_about(&pool, machine, "StartInstances");
    int64_t deadline = clock_after(STOPPING_MS);
    for (int tries = 0; !aws_query(&call, err); tries++) {
        if (!text_equal(call.refusal, "IncorrectInstanceState") || !clock_left(deadline))
            return -1;
        if (tries == 0)
            say("waiting for %s to finish stopping", machine->id);
        clock_sleep(SECONDS(3));
    }
    return 0;
}

static int aws_mark_used(struct provider *provider, const struct machine *machine,
                         struct dt_err *err)
{
    (void)provider;
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = {&pool, AWS_EC2, aws_region_of(&pool, machine->terms.region),
                            .action = "CreateTags"};
    aws_set(&call, "ResourceId.1=%s", machine->id);
    aws_set(&call, "Tag.1.Key=" AWS_USED_TAG);
    aws_set(&call, "Tag.1.Value=true");
    return aws_query(&call, err) ? 0 : -1;
}

/* cloud-init is adding the key that it was rented with, and no other can be added. */
static int aws_authorize(struct provider *provider, const struct machine *machine,
                         struct dt_err *err)
{
    (void)provider, (void)machine, (void)err;
    return 0;
}

static const char *aws_bucket(struct provider *provider, const struct requirements *requirements,
                              const char *cluster, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct aws_order order;
    struct requirements there =
        requirements ? *requirements
                     : (struct requirements){.region = aws_cluster_region(pool, cluster)};
    const char *bucket = aws_order_read(pool, &there, &order, err) == 0
                             ? aws_bucket_find(pool, order.place.region, err)
                             : NULL;
    return bucket ? aws_cluster_folder(pool, bucket, cluster) : NULL;
}

static int aws_check_ready(struct provider *provider, const struct requirements *requirements,
                           struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct aws_order order;
    if (aws_order_read(pool, requirements, &order, err) < 0 ||
        !aws_key_name(pool, requirements->ssh_key, err))
        return -1;
    if (!ssh_key_is_unlocked(requirements->ssh_key,
                             ssh_key_public(pool, requirements->ssh_key, err)))
        say_warning("ssh may be unable to use %s without a passphrase; run `ssh-add`",
                    ssh_key_find(pool, requirements->ssh_key));
    const char *bucket = aws_bucket_find(pool, order.place.region, err);
    if (!bucket && err->code != DT_ENOTFOUND)
        return -1;
    if (!bucket && requirements->spot)
        say("%s. As a spot instance cannot keep its disk, renting one does what %s does", err->msg,
            err->hint);
    else if (bucket && order.profile)
        say("checkpoints and abandoned results reach s3://%s only if %s may write there", bucket,
            order.profile);
    return 0;
}

static void aws_provide_bucket(struct provider *provider, const struct requirements *requirements)
{
    struct pool *pool = provider->pool;
    struct aws_order order;
    struct dt_err err;
    if (!requirements->spot || aws_order_read(pool, requirements, &order, &err) < 0 ||
        aws_bucket_find(pool, order.place.region, &err) || err.code != DT_ENOTFOUND)
        return;
    struct aws_setup setup = {pool, order.place.region, .ssh_key = requirements->ssh_key};
    if (aws_set_up(&setup, &err) == 0)
        say("set up s3://%s, and a role with which the nodes reach it", setup.bucket);
    else
        say_warning(
            "%s. With no bucket, a spot node that holds results cannot end its own billing, "
            "even past a budget; have an administrator run `dtrain aws setup --region %s`",
            err.msg, order.place.region);
}

static struct strings aws_keys(struct pool *pool)
{
    struct strings keys = {0};
    struct aws_credentials own;
    if (aws_own_credentials(pool, &own, &(struct dt_err){0}) < 0)
        return keys;
    strings_add(pool, &keys, own.secret);
    if (*own.token)
        strings_add(pool, &keys, own.token);
    return keys;
}

static void aws_ask_for_stand_in(struct pool *pool, struct requirements *requirements)
{
    struct utsname own;
    uname(&own);
    bool is_arm = text_equal(own.machine, "aarch64");
    strings_add(pool, &requirements->names, is_arm ? "t4g.nano" : "t3.nano");
    requirements->image = is_arm ? PLAIN_IMAGE "arm64" : PLAIN_IMAGE "x86_64";
}

/* Credentials prove nothing: they may be for S3 alone, or for another store that speaks it. */
static bool aws_is_in_use(void)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings regions = {0};
    return aws_remembered(&pool, &regions, &(struct dt_err){0}) < 0 || regions.count ||
           (env_own("DTRAIN_PROVIDER") && text_equal(env_own("DTRAIN_PROVIDER"), "aws"));
}

static void aws_examine(struct provider *provider, const char *ssh_key, struct checkup *checkup)
{
    struct pool *pool = provider->pool;
    struct dt_err err;
    struct aws_place place;
    struct aws_caller caller;
    ssh_key_examine(ssh_key, checkup);
    if (aws_place_read(pool, NULL, &place, &err) < 0 ||
        aws_caller_find(pool, place.region, &caller, &err) < 0) {
        checkup_add(checkup, "aws", FINDING_PROBLEM, err.hint, "%s", err.msg);
        return;
    }
    checkup_add(checkup, "aws", FINDING_OK, NULL, "%s, in %s", caller.arn, place.region);
    const char *bucket = aws_bucket_find(pool, place.region, &err);
    if (bucket)
        checkup_add(checkup, "bucket", FINDING_OK, NULL, "s3://%s", bucket);
    else
        checkup_add(checkup, "bucket", FINDING_NOTE, err.hint, "%s", err.msg);
}

const struct provider_ops aws_provider = {
    .name = "aws",
    .bills = true,
    .renews = true,
    .has_spot = true,
    .offers_repeat = true,
    .has_zones = true,
    .lag_ms = AWS_LAG_MS,
    .search = aws_search,
    .create = aws_create,
    .preview = aws_preview,
    .list = aws_list,
    .destroy = aws_destroy,
    .stop = aws_stop,
    .trace = aws_trace,
    .is_freeing_quota = aws_is_freeing_quota,
    .start = aws_start,
    .mark_used = aws_mark_used,
    .authorize = aws_authorize,
    .check_ready = aws_check_ready,
    .bucket = aws_bucket,
    .provide_bucket = aws_provide_bucket,
    .account_keys = aws_keys,
    .ask_for_stand_in = aws_ask_for_stand_in,
    .is_in_use = aws_is_in_use,
    .examine = aws_examine,
};
