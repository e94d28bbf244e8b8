/* The parts of an upload that a reclaim cut off are billed, though no listing of files shows them.
 */
#include "coordinator/providers/aws/setup.h"

#include <string.h>

#include "common/text.h"

#define OPENING "<LifecycleConfiguration xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">"
#define CLOSING "</LifecycleConfiguration>"
#define RULE_ID "dtrain-unfinished-uploads"
#define RULE                                                                                       \
    "<Rule><ID>" RULE_ID "</ID>%s<Status>Enabled</Status>"                                         \
    "<AbortIncompleteMultipartUpload><DaysAfterInitiation>7</DaysAfterInitiation>"                 \
    "</AbortIncompleteMultipartUpload></Rule>"
#define EVERY_KEY "<Prefix></Prefix>"

static bool does_it_already(const struct xml *rule)
{
    bool is_narrowed = *xml_text(rule, "Prefix") || *xml_text(rule, "Filter/Prefix") ||
                       xml_find(rule, "Filter/And");
    return text_equal(xml_text(rule, "ID"), RULE_ID) ||
           (xml_find(rule, "AbortIncompleteMultipartUpload") && !is_narrowed &&
            text_equal(xml_text(rule, "Status"), "Enabled"));
}

/* S3 takes only a bucket's whole set of rules, so the owner's own are sent back as they came. */
int aws_expire_uploads(struct aws_setup *setup, struct dt_err *err)
{
    struct pool *pool = setup->pool;
    struct aws_call call = {pool, AWS_S3, setup->region,
                            .action = "GetBucketLifecycleConfiguration"};
    const struct xml *rules = aws_bucket_call(&call, "GET", setup->bucket, "lifecycle=", NULL, err);
    if (!rules && err->code != DT_ENOTFOUND)
        return -1;
    const char *before = OPENING;
    bool is_old_style = false; /* S3 refuses a mixture of the two */
    for (const struct xml *rule = rules ? rules->first : NULL; rule; rule = rule->next) {
        if (does_it_already(rule))
            return 0;
        is_old_style |= xml_find(rule, "Prefix") != NULL;
    }
    if (rules && rules->first) {
        const char *end = strstr(call.text, CLOSING);
        if (!end)
            return dt_fail(err, DT_EPROTO, NULL, "the bucket's rules are not as S3 gives them");
        before = pool_copy(pool, call.text, (size_t)(end - call.text));
    }
    const char *body = pool_printf(pool, "%s" RULE CLOSING, before,
                                   is_old_style ? EVERY_KEY : "<Filter>" EVERY_KEY "</Filter>");
    call.action = "PutBucketLifecycleConfiguration";
    return aws_bucket_call(&call, "PUT", setup->bucket, "lifecycle=", body, err) ? 1 : -1;
}
