/* Telling every laptop that a pod has run nothing yet.
 *
 * A pod has no tags, and editing it may reset it and erase its container's disk. So this is kept
 * beside it, as an empty template in the account: a seal, which is made before the pod and broken
 * before its first program. A seal that is lost can only make dtrain keep a disk that it need not.
 */
#include <time.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/providers/runpod/runpod.h"

/* Then "TIME:TAG". The 1 is the version. */
#define SEAL_PREFIX "dtrain1-unused:"
#define LEFT_OVER_SECONDS 3600

/* Returns the tag of its pod, or NULL if the template is no seal. */
static const char *read_seal(struct pool *pool, const cJSON *template, int64_t *age)
{
    const char *ours = text_after(json_text(template, "name", ""), SEAL_PREFIX);
    char *tag = pool_string(pool, ours ? ours : "");
    int64_t made_at;
    if (!parse_count(text_split(&tag, ':'), &made_at) || !*json_text(template, "id", ""))
        return NULL;
    *age = MAX((int64_t)time(NULL) - made_at, 0);
    return tag;
}

cJSON *runpod_list_seals(struct dt_err *err)
{
    return runpod_list_all("templates", err);
}

int64_t runpod_seal_age(const cJSON *seals, const char *tag)
{
    AUTO(pool_free) struct pool pool = {0};
    const cJSON *seal;
    cJSON_ArrayForEach (seal, seals) {
        int64_t age;
        const char *owner = read_seal(&pool, seal, &age);
        if (owner && text_equal(owner, tag))
            return age;
    }
    return -1;
}

int runpod_seal(const char *tag, const char *image, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(body, "name",
                  pool_printf(&pool, SEAL_PREFIX "%lld:%s", (long long)time(NULL), tag));
    json_add_text(body, "image", image);
    AUTO(json_free) cJSON *reply = runpod_call(RUNPOD_REPEATABLE, "POST", "/templates", body, err);
    if (reply)
        return 0;
    /* After a lost reply, the second request finds the name taken. */
    bool may_exist = err->code == DT_EINVAL || err->code == DT_EEXISTS;
    AUTO(json_free) cJSON *seals = may_exist ? runpod_list_seals(&(struct dt_err){0}) : NULL;
    return runpod_seal_age(seals, tag) >= 0
               ? 0
               : dt_wrap(err, "making the template that marks a pod as unused");
}

int runpod_unseal(const char *tag, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *seals = runpod_list_seals(err);
    const cJSON *seal;
    cJSON_ArrayForEach (seal, seals) {
        const char *owner = read_seal(&pool, seal, &(int64_t){0});
        if (owner && text_equal(owner, tag) &&
            runpod_delete("templates", json_text(seal, "id", ""), err) < 0)
            return -1;
    }
    return seals ? 0 : -1;
}

static bool has_pod(struct machines pods, const char *tag)
{
    for (size_t i = 0; i < pods.count; i++)
        if (pods.items[i].tag && text_equal(pods.items[i].tag, tag))
            return true;
    return false;
}

/* One at a time, as a listing should be quick and a key may be read-only. */
void runpod_tidy_seals(const cJSON *seals, struct machines pods)
{
    AUTO(pool_free) struct pool pool = {0};
    const cJSON *seal;
    cJSON_ArrayForEach (seal, seals) {
        int64_t age;
        const char *owner = read_seal(&pool, seal, &age);
        if (owner && age > LEFT_OVER_SECONDS && !has_pod(pods, owner)) {
            runpod_delete("templates", json_text(seal, "id", ""), &(struct dt_err){0});
            return;
        }
    }
}
