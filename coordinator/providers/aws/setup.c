#include "coordinator/providers/aws/setup.h"

#include <string.h>

#include "common/text.h"
#include "coordinator/providers/aws/internal.h"
#include "coordinator/ui/say.h"

#define POLICY(statements) "{\"Version\":\"2012-10-17\",\"Statement\":[" statements "]}"
#define ALLOW(actions, rest) "{\"Effect\":\"Allow\",\"Action\":[" actions "]," rest "}"
#define ON(arn) "\"Resource\":\"" arn "\""

#define TRUST                                                                                      \
    POLICY(ALLOW("\"sts:AssumeRole\"", "\"Principal\":{\"Service\":\"ec2.amazonaws.com\"}"))
#define LIST_BUCKET ALLOW("\"s3:ListBucket\",\"s3:ListBucketVersions\"", ON("arn:aws:s3:::%s"))
#define USE_OBJECTS                                                                                \
    ALLOW("\"s3:GetObject\",\"s3:PutObject\",\"s3:DeleteObject\","                                 \
          "\"s3:DeleteObjectVersion\",\"s3:AbortMultipartUpload\"",                                \
          ON("arn:aws:s3:::%s/*"))
#define PASS_ROLE ALLOW("\"iam:PassRole\"", ON("arn:aws:iam::%s:role/%s"))
#define SEE_PROFILE ALLOW("\"iam:GetInstanceProfile\"", ON("arn:aws:iam::%s:instance-profile/%s"))
#define BUCKET_PLACE                                                                               \
    "<CreateBucketConfiguration xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">"                \
    "<LocationConstraint>%s</LocationConstraint></CreateBucketConfiguration>"

void aws_note_step(struct aws_setup *setup, const char *thing, const char *name,
                   const char *outcome)
{
    POOL_APPEND(setup->pool, setup->steps, setup->step_count,
                ((struct aws_step){thing, name, outcome}));
}

int aws_change(struct aws_setup *setup, enum aws_service service, const char *action,
               const char *const *fields, enum dt_code harmless, struct dt_err *err)
{
    struct aws_call call = {setup->pool, service, setup->region, .action = action};
    for (; *fields; fields++)
        strings_add(setup->pool, &call.fields, *fields);
    return setup->is_dry_run || aws_query(&call, err) ? 1 : err->code == harmless ? 0 : -1;
}

int aws_choose_bucket(struct aws_setup *setup, const char *account, struct dt_err *err)
{
    if (setup->bucket && !aws_is_bucket_name(setup->bucket))
        return dt_fail(err, DT_EUSAGE, "3 to 63 small letters, digits, '-' and '.'",
                       "'%s' cannot name a bucket", setup->bucket);
    if (setup->bucket || (setup->bucket = aws_bucket_find(setup->pool, setup->region, err)))
        return 0;
    setup->bucket = pool_printf(setup->pool, "dtrain-%s-%s", account, setup->region);
    return err->code == DT_ENOTFOUND ? 0 : -1;
}

char *aws_policy_name(struct aws_setup *setup)
{
    return pool_printf(setup->pool, "%s-pass-role", aws_role_name(setup->pool, setup->region));
}

char *aws_policy_arn(struct aws_setup *setup, const char *account)
{
    return pool_printf(setup->pool, "arn:aws:iam::%s:policy/%s", account, aws_policy_name(setup));
}

static int note_made(struct aws_setup *setup, const char *thing, const char *name, int made,
                     struct dt_err *err)
{
    if (made < 0)
        return dt_wrap(err, "making the %s %s", thing, name);
    aws_note_step(setup, thing, name,
                  setup->is_dry_run ? "would be made if absent"
                  : made            ? "made"
                                    : "there already");
    return 0;
}

static int make_network(struct aws_setup *setup, struct dt_err *err)
{
    struct pool *pool = setup->pool;
    struct aws_subnets subnets;
    const char *key = aws_key_name(pool, setup->ssh_key, err), *group;
    if (!key ||
        note_made(setup, "key pair", key,
                  setup->is_dry_run ? 1 : aws_key_import(pool, setup->region, setup->ssh_key, err),
                  err) < 0)
        return -1;
    if (aws_subnets_find(pool, &(struct aws_place){.region = setup->region}, (struct strings){0},
                         &subnets, err) < 0) {
        if (err->code != DT_ESTATE)
            return -1;
        aws_note_step(setup, "security group", AWS_GROUP_NAME,
                      "left to `rent subnet=ID`, as there is no default VPC");
        return 0;
    }
    int made = setup->is_dry_run
                   ? 1
                   : aws_group_make(pool, setup->region, subnets.items[0].vpc, &group, err);
    return note_made(setup, "security group", AWS_GROUP_NAME, made, err);
}

static int make_bucket(struct aws_setup *setup, struct dt_err *err)
{
    struct aws_call call = {setup->pool, AWS_S3, setup->region, .action = "ListObjectsV2"};
    if (aws_bucket_call(&call, "GET", setup->bucket, "list-type=2&max-keys=1", NULL, err))
        return 0;
    if (err->code == DT_ENOTFOUND) {
        const char *body = text_equal(setup->region, "us-east-1") /* which refuses to be named */
                               ? ""
                               : pool_printf(setup->pool, BUCKET_PLACE, setup->region);
        call.action = "CreateBucket";
        if (setup->is_dry_run || aws_bucket_call(&call, "PUT", setup->bucket, "", body, err) ||
            text_equal(call.refusal, "BucketAlreadyOwnedByYou"))
            return 1;
    }
    if (!dt_err_is_transient(err))
        dt_err_hint(err, "--bucket NAME, if this one is another account's or another region's");
    return -1;
}

/* All else works without it, and the bucket may be one whose rules are another's to set. */
static int make_bucket_rule(struct aws_setup *setup, struct dt_err *err)
{
    const char *thing = "lifecycle rule", *name = "unfinished uploads";
    int made = setup->is_dry_run ? 1 : aws_expire_uploads(setup, err);
    if (made >= 0 || dt_err_is_transient(err))
        return note_made(setup, thing, name, made, err);
    say_warning("uploads that are cut off will bill until you abort them: %s", err->msg);
    aws_note_step(setup, thing, name, "not made");
    return 0;
}

static int make_role(struct aws_setup *setup, const char *name, struct dt_err *err)
{
    const char *access =
        pool_printf(setup->pool, POLICY(LIST_BUCKET "," USE_OBJECTS), setup->bucket, setup->bucket);
    const char *role = FIELD(setup, "RoleName", name);
    int made =
        aws_change(setup, AWS_IAM, "CreateRole",
                   FIELDS(role, FIELD(setup, "AssumeRolePolicyDocument", TRUST)), DT_EEXISTS, err);
    if (made < 0 || aws_change(setup, AWS_IAM, "PutRolePolicy",
                               FIELDS(role, FIELD(setup, "PolicyName", AWS_BUCKET_POLICY),
                                      FIELD(setup, "PolicyDocument", access)),
                               DT_OK, err) < 0)
        return -1;
    return made;
}

static int make_profile(struct aws_setup *setup, const char *name, struct dt_err *err)
{
    const char *profile = FIELD(setup, "InstanceProfileName", name);
    int made =
        aws_change(setup, AWS_IAM, "CreateInstanceProfile", FIELDS(profile), DT_EEXISTS, err);
    struct aws_call get = {setup->pool, AWS_IAM, setup->region, .action = "GetInstanceProfile"};
    strings_add(setup->pool, &get.fields, profile);
    const struct xml *found = NULL;
    if (made < 0 || (!made && !(found = aws_query(&get, err))))
        return -1;
    if (!xml_first(found, "InstanceProfile/Roles") &&
        aws_change(setup, AWS_IAM, "AddRoleToInstanceProfile",
                   FIELDS(profile, FIELD(setup, "RoleName", name)), DT_OK, err) < 0)
        return -1;
    return aws_change(setup, AWS_IAM, "TagInstanceProfile",
                      FIELDS(profile, FIELD(setup, "Tags.member.1.Key", AWS_BUCKET_TAG),
                             FIELD(setup, "Tags.member.1.Value", setup->bucket)),
                      DT_OK, err) < 0
               ? -1
               : made;
}

/* A role may be shared, or be one of single sign-on that cannot be changed, so it is left alone. */
static int make_policy(struct aws_setup *setup, const struct aws_caller *caller, const char *role,
                       struct dt_err *err)
{
    const char *name = aws_policy_name(setup), *arn = aws_policy_arn(setup, caller->account);
    const char *document = pool_printf(setup->pool, POLICY(PASS_ROLE "," SEE_PROFILE),
                                       caller->account, role, caller->account, role);
    int made = aws_change(
        setup, AWS_IAM, "CreatePolicy",
        FIELDS(FIELD(setup, "PolicyName", name), FIELD(setup, "PolicyDocument", document)),
        DT_EEXISTS, err);
    if (note_made(setup, "policy", name, made, err) < 0)
        return -1;
    if (!strstr(caller->arn, ":user/")) {
        say("whoever rents, unless an administrator, needs %s attached", arn);
        return 0;
    }
    const char *user = strrchr(caller->arn, '/') + 1;
    if (aws_change(setup, AWS_IAM, "AttachUserPolicy",
                   FIELDS(FIELD(setup, "UserName", user), FIELD(setup, "PolicyArn", arn)), DT_OK,
                   err) < 0)
        return dt_wrap(err, "attaching %s to %s", name, user);
    aws_note_step(setup, "user", user,
                  setup->is_dry_run ? "would get the policy" : "has the policy");
    return 0;
}

int aws_set_up(struct aws_setup *setup, struct dt_err *err)
{
    const char *role = aws_role_name(setup->pool, setup->region);
    struct aws_caller caller;
    if (aws_caller_find(setup->pool, setup->region, &caller, err) < 0 ||
        aws_choose_bucket(setup, caller.account, err) < 0)
        return -1;
    aws_note_step(setup, "account", caller.account, setup->region);
    if (make_network(setup, err) < 0 ||
        note_made(setup, "bucket", setup->bucket, make_bucket(setup, err), err) < 0 ||
        make_bucket_rule(setup, err) < 0 ||
        note_made(setup, "role", role, make_role(setup, role, err), err) < 0 ||
        note_made(setup, "instance profile", role, make_profile(setup, role, err), err) < 0 ||
        make_policy(setup, &caller, role, err) < 0)
        return -1;
    return setup->is_dry_run ? 0 : aws_remember(setup->region, NULL, err);
}
