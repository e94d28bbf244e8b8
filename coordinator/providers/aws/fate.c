/* Instances that the listing does not show. EC2 may take minutes to know of a new one, may accept a
 * launch and then end it, and goes on counting one that has ended against the quota. */
#include "coordinator/providers/aws/internal.h"

#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "common/text.h"

/* The first whose `start` begins the code of the instance's stateReason decides. */
static const struct reason {
    const char *start;
    enum fate fate;
    const char *hint;
} reasons[] = {
    {"Server.Insufficient", FATE_SOLD_OUT, NULL},
    {"Server.Spot", FATE_SOLD_OUT, NULL},
    {"Client.UserInitiated", FATE_ENDED, NULL},
    {"Client.InstanceInitiated", FATE_ENDED, NULL},
    {"Client.VolumeLimitExceeded", FATE_REFUSED,
     "a smaller --disk, or in Service Quotas, raise EBS's storage for gp3 volumes"},
    {"Client.", FATE_REFUSED,
     "another --image, or see that you may use its snapshot and the KMS key of its disk"},
    {"", FATE_ENDED, NULL},
};

static _Atomic int64_t counted_until; /* the last instance that this process saw end */

void aws_note_ending(void)
{
    counted_until = clock_after(AWS_LAG_MS);
}

enum fate aws_trace(struct provider *provider, const struct machine *machine, struct dt_err *why)
{
    (void)provider;
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = {&pool, AWS_EC2, aws_region_of(&pool, machine->terms.region),
                            .action = "DescribeInstances"};
    aws_set(&call, "InstanceId.1=%s", machine->id);
    struct xml_list reservations = {0};
    if (aws_query_all(&call, "reservationSet", &reservations, why) < 0 || !reservations.count)
        return FATE_UNKNOWN;
    const struct xml *instance = xml_first(reservations.items[0], "instancesSet");
    const char *state = xml_text(instance, "instanceState/name");
    if (!text_equal(state, "shutting-down") && !text_equal(state, "terminated"))
        return text_equal(state, "pending") ? FATE_STARTING : FATE_STARTED;
    aws_note_ending();
    const char *code = xml_text(instance, "stateReason/code");
    const char *message = xml_text(instance, "stateReason/message");
    const struct reason *reason = reasons;
    while (!text_after(code, reason->start))
        reason++;
    const char *words = *message ? message : *code ? code : "it gives no reason";
    dt_err_set(why, DT_EFAILED, reason->hint, "EC2 ended %s in %s: %.400s", machine->id,
               machine->terms.region, words);
    const char *placement = xml_text(instance, "placement/groupName");
    if (!*placement || !text_after(code, "Server.Insufficient"))
        return reason->fate;
    aws_placement_note_full(placement); /* the rest of the zone may have room */
    return FATE_ENDED;
}

/* Its `reason` reads "User initiated (2026-01-02 03:04:05 GMT)". */
static bool has_just_ended(const struct xml *instance)
{
    const char *when = strchr(xml_text(instance, "reason"), '(');
    struct tm parts = {0};
    return text_equal(xml_text(instance, "instanceState/name"), "shutting-down") ||
           (when && strptime(when, "(%Y-%m-%d %H:%M:%S", &parts) &&
            SECONDS(time(NULL) - timegm(&parts)) < AWS_LAG_MS);
}

bool aws_is_freeing_quota(struct provider *provider, const struct offer *offer)
{
    (void)provider;
    if (clock_left(counted_until))
        return true;
    AUTO(pool_free) struct pool pool = {0};
    struct aws_call call = {&pool, AWS_EC2, aws_region_of(&pool, offer->region),
                            .action = "DescribeInstances"};
    aws_set(&call, "Filter.1.Value.1=" AWS_FORMAT_TAG);
    STRINGS_ADD(&pool, &call.fields, "Filter.1.Name=tag-key", "Filter.2.Name=instance-state-name",
                "Filter.2.Value.1=shutting-down", "Filter.2.Value.2=terminated", "MaxResults=500");
    struct xml_list reservations = {0};
    aws_query_all(&call, "reservationSet", &reservations, &(struct dt_err){0});
    for (size_t i = 0; i < reservations.count; i++)
        XML_EACH (instance, reservations.items[i], "instancesSet")
            if (has_just_ended(instance))
                return true;
    return false;
}
