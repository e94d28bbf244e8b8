/* The vast.ai provider: the calls that change an instance, and the checks of the account. */
#include "coordinator/providers/vast/vast.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/label.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/ui/say.h"

#define LOW_CREDIT 1.0
#define AUTOMATIC_TAG ":@vastai-automatic-tag" /* vast.ai chooses one that suits the host */

static int change_instance(struct provider *provider, const char *method, const char *id,
                           const char *suffix, const char *key, const char *value,
                           struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    if (key)
        json_add_text(body, key, value);
    const char *path = pool_printf(&pool, "/api/v0/instances/%s/%s", id, suffix);
    AUTO(json_free) cJSON *reply = vast_call(provider, VAST_REPEATABLE, method, path, body, err);
    return reply ? 0 : -1;
}

/* The copy that onstart adds can vanish when the service rewrites authorized_keys. */
static int attach_key(struct provider *provider, const char *id, const char *ssh_key,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *public_key = ssh_key_public(&pool, ssh_key, err);
    if (!public_key)
        return -1;
    if (change_instance(provider, "POST", id, "ssh/", "ssh_key", public_key, err) == 0 ||
        err->code == DT_EEXISTS)
        return 0;
    return dt_wrap(err, "attaching your SSH key to instance %s", id);
}

static int vast_destroy(struct provider *provider, const struct machine *machine,
                        struct dt_err *err)
{
    int result = change_instance(provider, "DELETE", machine->id, "", NULL, NULL, err);
    return result < 0 && err->code != DT_ENOTFOUND ? -1 : 0;
}

static int vast_create(struct provider *provider, const struct requirements *requirements,
                       const struct offer *offer, struct slot slot, const char **id,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *public_key = ssh_key_public(&pool, requirements->ssh_key, err);
    if (!public_key)
        return -1;
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(body, "client_id", "me");
    json_add_text(body, "image", offer->image);
    json_add_number(body, "disk", offer->disk_gb);
    json_add_number(body, "price", offer->bid); /* null rents on demand */
    json_add_text(body, "label", label_write(&pool, slot, false));
    json_add_text(body, "runtype", "ssh_direc ssh_proxy"); /* spelled as the official CLI does */
    cJSON_AddTrueToObject(body, "cancel_unavail");
    vast_furnish(body, public_key, &slot);
    if (offer->ends_at > 0) /* so that the agent hands its job on in time */
        json_add_text(json_get(body, "env"), "DTRAIN_RENTAL_END",
                      pool_printf(&pool, "%.0f", offer->ends_at));

    const char *path = pool_printf(&pool, "/api/v0/asks/%s/", offer->id);
    AUTO(json_free) cJSON *reply = vast_call(provider, VAST_ONCE, "PUT", path, body, err);
    if (!reply)
        return -1;
    if (!(*id = vast_read_id(provider->pool, reply, "new_contract")))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "vast.ai's reply names no instance");
    if (cJSON_IsFalse(json_get(reply, "success"))) { /* it is stopped, and could start by itself */
        if (vast_destroy(provider, &(struct machine){.id = *id}, err) < 0)
            return dt_fail(err, DT_EUNAVAILABLE, NULL, "the bid was too low, and %s", err->msg);
        *id = NULL;
        return dt_fail(err, DT_ENOTFOUND, NULL, "the bid was too low");
    }
    if (attach_key(provider, *id, requirements->ssh_key, err) < 0)
        say_warning("%s; it will be attached again before the first job", err->msg);
    return 0;
}

static int vast_stop(struct provider *provider, const struct machine *machine, struct dt_err *err)
{
    return change_instance(provider, "PUT", machine->id, "", "state", "stopped", err);
}

static int vast_start(struct provider *provider, const struct machine *machine, double max_price,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct offer *terms = &machine->terms;
    double bid = vast_bid_for(terms->least_bid, max_price, fmax(terms->disk_price_per_hour, 0));
    if (!isnan(terms->bid) && max_price > 0 && bid > terms->bid && !(bid < terms->least_bid)) {
        AUTO(json_free) cJSON *body = cJSON_CreateObject();
        json_add_text(body, "client_id", "me");
        json_add_number(body, "price", bid);
        const char *path = pool_printf(&pool, "/api/v0/instances/bid_price/%s/", machine->id);
        AUTO(json_free) cJSON *reply = vast_call(provider, VAST_REPEATABLE, "PUT", path, body, err);
        if (!reply)
            return dt_wrap(err, "raising its bid");
    }
    return change_instance(provider, "PUT", machine->id, "", "state", "running", err);
}

static int vast_credit(struct provider *provider, double *dollars, struct dt_err *err)
{
    /* Unlike a search, this fails with a wrong key. */
    AUTO(json_free)
    cJSON *user = vast_call(provider, VAST_REPEATABLE, "GET", "/api/v0/users/current", NULL, err);
    *dollars = json_number(user, "credit", json_number(user, "balance", NAN));
    return user ? 0 : -1;
}

static int vast_authorize(struct provider *provider, const struct machine *machine,
                          struct dt_err *err)
{
    return attach_key(provider, machine->id, machine->ssh_key, err);
}

static int vast_mark_used(struct provider *provider, const struct machine *machine,
                          struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *label = label_write(
        &pool, (struct slot){machine->cluster, machine->index, .tag = machine->tag}, true);
    /* The key again, in case the rent was cut short before attaching it. */
    if (vast_authorize(provider, machine, err) < 0)
        say_warning("%s", err->msg);
    return change_instance(provider, "PUT", machine->id, "", "label", label, err);
}

static int vast_check_ready(struct provider *provider, const struct requirements *requirements,
                            struct dt_err *err)
{
    if (ssh_key_check(requirements->ssh_key, err) < 0)
        return -1;
    if (!requirements->image)
        return 0;
    char *image = pool_string(provider->pool, requirements->image);
    if (text_ends_with(image, AUTOMATIC_TAG))
        image[strlen(image) - strlen(AUTOMATIC_TAG)] = '\0';
    return container_image_check(image, "vast.ai", err);
}

static void examine_account(struct provider *provider, struct checkup *checkup)
{
    struct dt_err err;
    double credit;
    if (vast_credit(provider, &credit, &err) < 0) {
        checkup_add(checkup, "vast key", FINDING_PROBLEM, err.hint, "%s", err.msg);
        return;
    }
    checkup_add(checkup, "vast key", FINDING_OK, NULL, "accepted");
    if (isnan(credit))
        checkup_add(checkup, "credit", FINDING_NOTE, NULL, "vast.ai does not say");
    else if (credit < LOW_CREDIT)
        checkup_add(checkup, "credit", FINDING_PROBLEM, "add some at cloud.vast.ai/billing",
                    "$%.2f; at zero every instance is stopped", credit);
    else
        checkup_add(checkup, "credit", FINDING_OK, NULL, "$%.2f", credit);
}

static void vast_examine(struct provider *provider, const char *ssh_key, struct checkup *checkup)
{
    examine_account(provider, checkup);
    ssh_key_examine(ssh_key, checkup);
}

const struct provider_ops vast_provider = {
    .name = "vast",
    .bills = true,
    .renews = true,
    .has_spot = true,
    .marketplace = {"VAST_API_KEY", "VAST_URL", "VAST_CONTAINERLABEL"},
    .start = vast_start,
    .credit = vast_credit,
    .search = vast_search,
    .create = vast_create,
    .list = vast_list,
    .destroy = vast_destroy,
    .stop = vast_stop,
    .mark_used = vast_mark_used,
    .authorize = vast_authorize,
    .check_ready = vast_check_ready,
    .account_keys = vast_keys,
    .examine = vast_examine,
};
