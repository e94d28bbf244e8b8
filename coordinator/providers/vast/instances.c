/* Listing the account's instances, and reading their labels and states. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/base/http.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/label.h"
#include "coordinator/machine/wishes.h"
#include "coordinator/providers/vast/vast.h"

enum {
    PAGE_LIMIT = 400
};

static bool says(const cJSON *row, const char *key, const char *value)
{
    return text_equal(json_text(row, key, ""), value);
}

/* Progress is a build's log, in which the word "error" may come up anywhere but at the start. */
static bool is_error(const char *message)
{
    static const char *const signs[] = {"OCI runtime create failed",
                                        "error response from daemon",
                                        "failed to pull image",
                                        "no space left on device",
                                        "unexpected eof",
                                        NULL};
    return text_after(message, "Error") || text_mentions_any(message, signs);
}

static enum machine_state read_state(const cJSON *row, const char *message, bool used)
{
    if (says(row, "actual_status", "offline") || says(row, "actual_status", "unknown"))
        return MACHINE_OFFLINE;
    /* An instance that is outbid while loading shows it only in its intended status. */
    bool is_halted = says(row, "intended_status", "stopped");
    if (says(row, "actual_status", "running"))
        return is_halted ? MACHINE_STOPPED : MACHINE_RUNNING;
    /* Whatever stopped a used one, its disk may still be wanted. */
    if ((is_halted && used) || says(row, "actual_status", "frozen"))
        return MACHINE_STOPPED;
    /* vast.ai also stops an instance that it cannot start, so the message is read first. */
    if (container_image_is_blamed(message))
        return MACHINE_BAD_IMAGE;
    if (is_error(message))
        return MACHINE_BAD_HOST;
    if (says(row, "actual_status", "stopped") || says(row, "actual_status", "exited"))
        return is_halted || !says(row, "next_state", "running") ? MACHINE_STOPPED : MACHINE_BOOTING;
    if (!is_halted)
        return MACHINE_BOOTING;
    /* It never ran. A dead host says nothing, so only on demand can it be told from a lost bid. */
    return cJSON_IsTrue(json_get(row, "is_bid")) ? MACHINE_STOPPED : MACHINE_BAD_HOST;
}

static const char *describe_stop(struct pool *pool, const cJSON *row, const struct machine *machine,
                                 const char *message)
{
    double ends_at = json_number(row, "end_date", 0);
    if (ends_at > 0 && ends_at <= (double)time(NULL))
        return "its rental has ended; `vastai copy` can get its files for 48 hours after that";
    const char *what = says(row, "actual_status", "frozen") ? "it is frozen, and bills in full"
                       : machine->ended_job ? "its job is over, and it bills for its disk"
                       : cJSON_IsTrue(json_get(row, "is_bid"))
                           ? "it may have been outbid, and bills for its disk"
                           : "it bills for its disk";
    return is_error(message) ? pool_printf(pool, "%s; vast.ai says: %.300s", what, message) : what;
}

static const char *describe_state(struct pool *pool, const cJSON *row,
                                  const struct machine *machine, const char *message)
{
    enum machine_state state = machine->state;
    if (state == MACHINE_OFFLINE)
        return "vast.ai has lost touch with its host";
    if (state == MACHINE_STOPPED)
        return describe_stop(pool, row, machine, message);
    if (state == MACHINE_BAD_HOST && !is_error(message))
        return pool_printf(pool, "its host stopped it before it had started%s%.300s",
                           *message ? ", at: " : "", message);
    const char *last_line = strrchr(message, '\n');
    if (state == MACHINE_BOOTING && last_line)
        message = last_line + 1;
    return *message ? pool_printf(pool, "%.300s", message) : NULL;
}

static uint32_t mapped_port(const cJSON *row, const char *inside)
{
    const cJSON *first = cJSON_GetArrayItem(json_get(json_get(row, "ports"), inside), 0);
    double port = json_number(first, "HostPort", 0);
    return port >= 1 && port <= UINT16_MAX ? (uint32_t)port : 0;
}

/* NULL unless it is safe to hand to ssh. */
static const char *read_host(struct pool *pool, const cJSON *row, const char *key)
{
    const char *host = text_trim(pool_string(pool, json_text(row, key, "")));
    return text_is_name(host, 253) ? host : NULL;
}

static void read_routes(struct pool *pool, const cJSON *row, struct machine *machine)
{
    machine->behind_nat = true;
    machine->public_host = read_host(pool, row, "public_ipaddr");
    if (machine->public_host) {
        machine->public_port = mapped_port(row, VAST_CALL_PORT "/tcp");
        machine->public_stream_port = mapped_port(row, VAST_STREAM_PORT "/tcp");
    }
    if (machine->public_host && mapped_port(row, "22/tcp"))
        machine->ssh_routes[machine->ssh_route_count++] =
            (struct ssh_route){machine->public_host, (int)mapped_port(row, "22/tcp")};
    const char *proxy = read_host(pool, row, "ssh_host");
    double proxy_port = json_number(row, "ssh_port", 0);
    if (proxy && proxy_port >= 1 && proxy_port < UINT16_MAX)
        machine->ssh_routes[machine->ssh_route_count++] = (struct ssh_route){
            proxy, (int)proxy_port + !!strstr(json_text(row, "image_runtype", ""), "jupyter")};
    if (machine->ssh_route_count == 0 && machine->state == MACHINE_RUNNING)
        machine->state = MACHINE_BOOTING;
    machine->ssh_user = "root";
    machine->host_key_alias = pool_printf(pool, "vast-%s", machine->id);
}

static struct machine read_instance(struct provider *provider, const cJSON *row)
{
    struct pool *pool = provider->pool;
    struct machine machine = {.provider = provider->ops, .terms = vast_read_terms(pool, row)};
    machine.id = machine.terms.id;
    label_read(pool, json_text(row, "label", ""), &machine);
    char *message = text_trim(pool_string(pool, json_text(row, "status_msg", "")));
    machine.state = read_state(row, message, machine.used);
    machine.detail = describe_state(pool, row, &machine, message);
    if (cJSON_IsTrue(json_get(row, "is_bid")))
        machine.terms.bid = json_number(row, "dph_base", 0);
    bool frozen = says(row, "actual_status", "frozen");
    machine.price_per_hour = machine.state == MACHINE_STOPPED && !frozen
                                 ? json_number(row, "storage_total_cost", NAN)
                                 : machine.terms.price_per_hour;
    machine.successor = vast_read_successor(pool, row);
    const char *complaint = machine.used ? NULL : wishes_check_terms(pool, &machine);
    if (complaint) {
        machine.state = MACHINE_BAD_HOST;
        machine.detail = complaint;
        machine.broke_terms = true;
    }
    if (machine.id)
        read_routes(pool, row, &machine);
    vast_describe_agent(pool, &machine);
    return machine;
}

/* Sets `token` to the next page's, or to NULL after the last. */
static int list_page(struct provider *provider, const char **token, struct machines *out,
                     struct dt_err *err)
{
    struct pool *pool = provider->pool;
    const char *path = pool_printf(
        pool, "/api/v1/instances/?select_filters=%s&order_by=%s&limit=25%s%s",
        url_escape(pool, "{}", ""), url_escape(pool, "[{\"col\": \"id\", \"dir\": \"asc\"}]", ""),
        *token ? "&after_token=" : "", *token ? url_escape(pool, *token, "") : "");
    AUTO(json_free) cJSON *page = vast_call(provider, VAST_REPEATABLE, "GET", path, NULL, err);
    if (!page) {
        err->code = err->code == DT_ENOTFOUND ? DT_EUNAVAILABLE : err->code;
        return -1;
    }
    const cJSON *rows = json_get(page, "instances"), *row;
    if (!cJSON_IsArray(rows))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "vast.ai's reply has no list of instances");
    cJSON_ArrayForEach (row, rows) {
        struct machine machine = read_instance(provider, row);
        if (!machine.id)
            return dt_fail(err, DT_EPROTO, NULL, "vast.ai listed an instance without an id");
        POOL_APPEND(pool, out->items, out->count, machine);
    }
    const char *next = json_text(page, "next_token", "");
    *token = *next ? pool_string(pool, next) : NULL;
    return 0;
}

int vast_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    const char *token = NULL;
    for (int pages = 0; pages < PAGE_LIMIT; pages++) {
        if (list_page(provider, &token, out, err) < 0)
            return -1;
        if (!token)
            return 0;
    }
    return dt_fail(err, DT_EPROTO, NULL, "vast.ai's list has not ended after %d pages", PAGE_LIMIT);
}
