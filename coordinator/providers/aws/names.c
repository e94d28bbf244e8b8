/* What the set-up is called. Any laptop finds it from the account alone. */
#include "coordinator/providers/aws/internal.h"

#include <sodium.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/machine/ssh_key.h"

char *aws_role_name(struct pool *pool, const char *region)
{
    return pool_printf(pool, "dtrain-%s", region);
}

/* A key pair cannot be changed, so each key has its own. */
const char *aws_key_name(struct pool *pool, const char *ssh_key, struct dt_err *err)
{
    const char *public_key = ssh_key_public(pool, ssh_key, err);
    if (!public_key)
        return NULL;
    if (!text_after(public_key, "ssh-ed25519 ") && !text_after(public_key, "ssh-rsa ")) {
        dt_err_set(err, DT_ESTATE, "`ssh-keygen -t ed25519`, or name another with --ssh-key",
                   "EC2 takes only ed25519 and RSA keys, and %s is neither",
                   ssh_key_find(pool, ssh_key));
        return NULL;
    }
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)public_key, strlen(public_key));
    return pool_printf(pool, AWS_KEY_PREFIX "%s", text_hex(pool, hash, AWS_KEY_HASH_DIGITS / 2));
}

int aws_key_import(struct pool *pool, const char *region, const char *ssh_key, struct dt_err *err)
{
    const char *name = aws_key_name(pool, ssh_key, err);
    const char *public_key = name ? ssh_key_public(pool, ssh_key, err) : NULL;
    if (!public_key)
        return -1;
    struct aws_call call = {pool, AWS_EC2, region, .action = "ImportKeyPair"};
    aws_set(&call, "KeyName=%s", name);
    aws_set(&call, "PublicKeyMaterial=%s", text_base64(pool, public_key, strlen(public_key)));
    return aws_query(&call, err) ? 1 : err->code == DT_EEXISTS ? 0 : -1;
}

bool aws_is_bucket_name(const char *text)
{
    return text_is_name(text, 63) && strlen(text) >= 3 &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.-")];
}

/* The instance profile is tagged with it, as the last step of a set-up that has worked. */
const char *aws_bucket_find(struct pool *pool, const char *region, struct dt_err *err)
{
    struct aws_call call = {pool, AWS_IAM, region, .action = "GetInstanceProfile"};
    aws_set(&call, "InstanceProfileName=%s", aws_role_name(pool, region));
    const struct xml *reply = aws_query(&call, err);
    bool is_hidden = text_after(call.refusal, "AccessDenied");
    if (!reply && !is_hidden && err->code != DT_ENOTFOUND)
        return NULL;
    XML_EACH (tag, reply, "InstanceProfile/Tags")
        if (text_equal(xml_text(tag, "Key"), AWS_BUCKET_TAG) &&
            aws_is_bucket_name(xml_text(tag, "Value")))
            return xml_text(tag, "Value");
    dt_err_set(err, DT_ENOTFOUND, NULL,
               is_hidden ? "you may not see whether a bucket is set up in %s"
                         : "no bucket is set up in %s",
               region);
    dt_err_hint(err, "`dtrain aws setup --region %s`%s", region,
                is_hidden ? " as an administrator, who then attaches its policy to you" : "");
    return NULL;
}

int aws_caller_find(struct pool *pool, const char *region, struct aws_caller *caller,
                    struct dt_err *err)
{
    struct aws_call call = {pool, AWS_STS, region, .action = "GetCallerIdentity"};
    const struct xml *reply = aws_query(&call, err);
    *caller = (struct aws_caller){xml_text(reply, "Account"), xml_text(reply, "Arn")};
    if (reply && !text_is_name(caller->account, 32))
        return dt_fail(err, DT_EPROTO, NULL, "AWS's reply names no account");
    return reply ? 0 : -1;
}
