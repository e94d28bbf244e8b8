/* Undoing the set-up. */
#include "coordinator/providers/aws/setup.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/providers/aws/internal.h"
#include "coordinator/ui/say.h"

#define SHUTDOWN_MS MINUTES(10)

static int note_removed(struct aws_setup *setup, const char *thing, const char *name, int removed,
                        struct dt_err *err)
{
    if (removed < 0)
        return dt_wrap(err, "removing the %s %s", thing, name);
    aws_note_step(setup, thing, name,
                  setup->is_dry_run ? "would be removed if present"
                  : removed         ? "removed"
                                    : "not there");
    return 0;
}

static int check_unused(struct aws_setup *setup, struct dt_err *err)
{
    struct provider provider = {&aws_provider, .pool = setup->pool};
    struct machines machines = {0};
    if (aws_list_region(&provider, setup->region, &machines, err) < 0)
        return -1;
    if (!machines.count)
        return 0;
    dt_err_set(err, DT_ESTATE, NULL,
               "dtrain still has %zu instance%s in %s, so nothing was removed", machines.count,
               text_plural(machines.count), setup->region);
    dt_err_hint(err, "`AWS_REGION=%s dtrain status --all --provider aws`, then `dtrain destroy`",
                setup->region);
    return -1;
}

static int remove_policy(struct aws_setup *setup, const char *account, struct dt_err *err)
{
    static const char *const kinds[] = {"User", "Group", "Role"};
    struct pool *pool = setup->pool;
    const char *arn = FIELD(setup, "PolicyArn", aws_policy_arn(setup, account));
    struct aws_call list = {pool, AWS_IAM, setup->region, .action = "ListEntitiesForPolicy"};
    STRINGS_ADD(pool, &list.fields, arn, "MaxItems=1000");
    const struct xml *holders = aws_query(&list, err);
    if (!holders)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *key = pool_printf(pool, "%sName", kinds[i]);
        XML_EACH (holder, holders, pool_printf(pool, "Policy%ss", kinds[i]))
            if (aws_change(setup, AWS_IAM, pool_printf(pool, "Detach%sPolicy", kinds[i]),
                           FIELDS(arn, pool_printf(pool, "%s=%s", key, xml_text(holder, key))),
                           DT_ENOTFOUND, err) < 0)
                return -1;
    }
    return aws_change(setup, AWS_IAM, "DeletePolicy", FIELDS(arn), DT_ENOTFOUND, err);
}

static int remove_profile(struct aws_setup *setup, const char *name, struct dt_err *err)
{
    const char *profile = FIELD(setup, "InstanceProfileName", name);
    if (aws_change(setup, AWS_IAM, "RemoveRoleFromInstanceProfile",
                   FIELDS(profile, FIELD(setup, "RoleName", name)), DT_ENOTFOUND, err) < 0)
        return -1;
    return aws_change(setup, AWS_IAM, "DeleteInstanceProfile", FIELDS(profile), DT_ENOTFOUND, err);
}

static int remove_role(struct aws_setup *setup, const char *name, struct dt_err *err)
{
    const char *role = FIELD(setup, "RoleName", name);
    if (aws_change(setup, AWS_IAM, "DeleteRolePolicy",
                   FIELDS(role, FIELD(setup, "PolicyName", AWS_BUCKET_POLICY)), DT_ENOTFOUND,
                   err) < 0)
        return -1;
    return aws_change(setup, AWS_IAM, "DeleteRole", FIELDS(role), DT_ENOTFOUND, err);
}

/* S3 refuses to delete one that holds data, but not all that speak its protocol do. */
static int remove_bucket(struct aws_setup *setup, struct dt_err *err)
{
    struct aws_call call = {setup->pool, AWS_S3, setup->region, .action = "ListObjectsV2"};
    const struct xml *reply =
        aws_bucket_call(&call, "GET", setup->bucket, "list-type=2&max-keys=1", NULL, err);
    bool holds_data = xml_find(reply, "Contents");
    call.action = "DeleteBucket";
    if (reply && !holds_data && !setup->is_dry_run)
        reply = aws_bucket_call(&call, "DELETE", setup->bucket, "", NULL, err);
    if (!holds_data && !text_equal(call.refusal, "BucketNotEmpty"))
        return note_removed(setup, "bucket", setup->bucket,
                            reply                       ? 1
                            : err->code == DT_ENOTFOUND ? 0
                                                        : -1,
                            err);
    aws_note_step(setup, "bucket", setup->bucket, "kept, as it holds data; it still bills");
    return 0;
}

/* An instance holds on to its groups until it has quite shut down. */
static int remove_group(struct aws_setup *setup, const char *action, const char *key,
                        const char *name, struct dt_err *err)
{
    struct aws_call call = {setup->pool, AWS_EC2, setup->region, .action = action};
    aws_set(&call, "%s=%s", key, name);
    int64_t deadline = clock_after(SHUTDOWN_MS);
    for (int tries = 0; !setup->is_dry_run && !aws_query(&call, err); tries++) {
        bool is_held = text_equal(call.refusal, "DependencyViolation") ||
                       text_equal(call.refusal, "InvalidPlacementGroup.InUse");
        if (!is_held || !clock_left(deadline))
            return err->code == DT_ENOTFOUND || text_ends_with(call.refusal, ".Unknown") ? 0 : -1;
        if (tries == 0)
            say("waiting for the instances in %s to shut down", name);
        clock_sleep(MIN(SECONDS(tries + 1), SECONDS(10)));
    }
    return 1;
}

static int remove_placements(struct aws_setup *setup, struct dt_err *err)
{
    struct strings names = {0};
    if (aws_placements_find(setup->pool, setup->region, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        int removed = remove_group(setup, "DeletePlacementGroup", "GroupName", names.items[i], err);
        if (note_removed(setup, "placement group", names.items[i], removed, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_our_key(const char *name)
{
    const char *hash = text_after(name, AWS_KEY_PREFIX);
    return hash && strspn(hash, "0123456789abcdef") == AWS_KEY_HASH_DIGITS &&
           !hash[AWS_KEY_HASH_DIGITS];
}

static int remove_network(struct aws_setup *setup, struct dt_err *err)
{
    struct aws_call call = {setup->pool, AWS_EC2, setup->region, .action = "DescribeKeyPairs"};
    struct xml_list keys = {0};
    struct strings groups = {0};
    if (aws_query_all(&call, "keySet", &keys, err) < 0 ||
        aws_groups_find(setup->pool, setup->region, NULL, &groups, err) < 0)
        return -1;
    for (size_t i = 0; i < keys.count; i++) {
        const char *name = xml_text(keys.items[i], "keyName");
        if (is_our_key(name) &&
            note_removed(setup, "key pair", name,
                         aws_change(setup, AWS_EC2, "DeleteKeyPair",
                                    FIELDS(FIELD(setup, "KeyName", name)), DT_ENOTFOUND, err),
                         err) < 0)
            return -1;
    }
    for (size_t i = 0; i < groups.count; i++)
        if (note_removed(
                setup, "security group", AWS_GROUP_NAME,
                remove_group(setup, "DeleteSecurityGroup", "GroupId", groups.items[i], err),
                err) < 0)
            return -1;
    return 0;
}

/* The bucket goes before the profile, which alone knows its name. */
int aws_tear_down(struct aws_setup *setup, struct dt_err *err)
{
    const char *role = aws_role_name(setup->pool, setup->region);
    struct aws_caller caller;
    if (aws_caller_find(setup->pool, setup->region, &caller, err) < 0 ||
        aws_choose_bucket(setup, caller.account, err) < 0 || check_unused(setup, err) < 0)
        return -1;
    aws_note_step(setup, "account", caller.account, setup->region);
    if (remove_bucket(setup, err) < 0 ||
        note_removed(setup, "instance profile", role, remove_profile(setup, role, err), err) < 0 ||
        note_removed(setup, "role", role, remove_role(setup, role, err), err) < 0 ||
        note_removed(setup, "policy", aws_policy_name(setup),
                     remove_policy(setup, caller.account, err), err) < 0 ||
        remove_network(setup, err) < 0 || remove_placements(setup, err) < 0)
        return -1;
    return setup->is_dry_run ? 0 : aws_forget(setup->region, err);
}
