/* Hugging Face: hf://[datasets/]OWNER/NAME[@REVISION][/PATH]. */
#include "storage/internal.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "storage/json.h"

#define TOKEN_HINT "for a gated or private one, set HF_TOKEN or run `hf auth login`"

struct hub {
    const char *endpoint, *token;
    const char *kind, *repository, *revision, *path;
    enum {
        UNTRIED,
        OPEN_TO_ALL,
        NEEDS_TOKEN
    } openness;
};

static const char *find_token(struct pool *pool)
{
    const char *cache = env_own("XDG_CACHE_HOME")
                            ? env_own("XDG_CACHE_HOME")
                            : path_join(pool, env_own_or("HOME", "/"), ".cache");
    const char *home = env_own_or("HF_HOME", path_join(pool, cache, "huggingface"));
    AUTO(buf_free) struct buf text = {0};
    if (env_own("HF_TOKEN"))
        buf_add_text(&text, env_own("HF_TOKEN"));
    else
        file_read_text(env_own_or("HF_TOKEN_PATH", path_join(pool, home, "token")), 4 * KIB, &text,
                       &(struct dt_err){0});
    return pool_string(pool, text_trim(buf_text(&text)));
}

static struct hub *open_hub(struct store *store, struct dt_err *err)
{
    HOLD(&store->lock);
    if (store->state)
        return store->state;
    struct pool *pool = &store->pool;
    struct hub *hub = POOL_NEW(pool, struct hub, 1);
    char *rest = pool_string(pool, store->bucket), *owner = text_split(&rest, '/');
    bool has_kind =
        text_equal(owner, "datasets") || text_equal(owner, "models") || text_equal(owner, "spaces");
    hub->kind = has_kind ? owner : "models";
    owner = has_kind ? text_split(&rest, '/') : owner;
    char *revision = text_split(&rest, '/'), *name = text_split(&revision, '@');
    hub->revision = revision ? url_unescape(pool, revision, false) : "main";
    if (!owner || !name || !text_is_name(owner, 96) || !text_is_name(name, 96) || !hub->revision) {
        dt_err_set(err, DT_EUSAGE, NULL, "expected hf://[datasets/]OWNER/NAME[@REVISION][/PATH]");
        return NULL;
    }
    hub->repository = path_join(pool, owner, name);
    hub->path =
        pool_copy(pool, rest ? rest : "", rest ? strlen(rest) - text_ends_with(rest, "/") : 0);
    const char *endpoint = env_own_or("HF_ENDPOINT", "https://huggingface.co");
    hub->endpoint = pool_copy(pool, endpoint, strlen(endpoint) - text_ends_with(endpoint, "/"));
    hub->token = find_token(pool);
    return store->state = hub;
}

static json_t *ask(const struct hub *hub, struct web *web, const char *url, struct web_reply *reply,
                   struct dt_err *err)
{
    bool is_ours = text_after(url, hub->endpoint) && url[strlen(hub->endpoint)] == '/';
    struct web_request request = {
        .url = url, .bearer = is_ours ? hub->token : NULL, .follows = true};
    if (web_call(web, &request, reply, err) < 0)
        return NULL;
    json_t *json = web_succeeded(reply) ? json_from(&reply->body) : NULL;
    if (!json)
        store_refusal(reply, err);
    if (!json && err->code == DT_EDENIED)
        dt_err_hint(err, "check its name; " TOKEN_HINT);
    return json;
}

static int add_entries(const struct listing *listing, const json_t *entries, const char *only,
                       char *commit, struct dt_err *err)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *large = json_object_get(entry, "lfs");
        if (!text_equal(json_field(entry, "type"), "file") ||
            (only && !text_equal(json_field(entry, "path"), only)))
            continue;
        Dt__Object *object = listing_add(listing, json_field(entry, "path"), err);
        if (!object)
            return -1;
        object->revision = commit;
        object->size = (uint64_t)MAX(json_integer_value(json_object_get(entry, "size")), 0);
        digest_from_hex(listing->pool,
                        json_is_object(large) ? DT__HASH_KIND__HASH_SHA256
                                              : DT__HASH_KIND__HASH_GIT_BLOB,
                        json_field(json_is_object(large) ? large : entry, "oid"), object);
    }
    return 0;
}

/* The folder's whole tree, or else `only` one of its files. */
static int list_folder(const struct hub *hub, struct listing listing, char *commit,
                       const char *folder, const char *only, struct dt_err *err)
{
    struct pool *pool = listing.pool;
    AUTO(web_reply_free) struct web_reply reply = {0};
    listing.prefix = *folder ? pool_printf(pool, "%s/", folder) : "";
    const char *url = pool_printf(pool, "%s/api/%s/%s/tree/%s%s%s?recursive=%s", hub->endpoint,
                                  hub->kind, hub->repository, commit, *folder ? "/" : "",
                                  url_escape(pool, folder, ""), only ? "false" : "true");
    for (size_t pages = 0; url && pages < FILE_COUNT_LIMIT; pages++) {
        AUTO(json_release) json_t *entries = ask(hub, listing.web, url, &reply, err);
        if (!entries || add_entries(&listing, entries, only, commit, err) < 0)
            return -1;
        const char *link = web_header(&reply, "Link"), *end = strstr(link, ">; rel=\"next\"");
        char *links = pool_copy(pool, link, end ? (size_t)(end - link) : 0);
        url = strrchr(links, '<') ? url_resolve(pool, &reply.url, strrchr(links, '<') + 1) : NULL;
    }
    return 0;
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    const struct hub *hub = open_hub(store, err);
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(json_release)
    json_t *revision =
        hub ? ask(hub, listing->web,
                  pool_printf(pool, "%s/api/%s/%s/revision/%s", hub->endpoint, hub->kind,
                              hub->repository, url_escape(pool, hub->revision, "")),
                  &reply, err)
            : NULL;
    if (!revision)
        return -1;
    char *commit = url_escape(pool, json_field(revision, "sha"), "");
    const char *slash = strrchr(hub->path, '/');
    if (*hub->path &&
        list_folder(hub, *listing, commit,
                    pool_copy(pool, hub->path, slash ? (size_t)(slash - hub->path) : 0), hub->path,
                    err) < 0)
        return -1;
    return listing->set->n_objects ? 1 : list_folder(hub, *listing, commit, hub->path, NULL, err);
}

/* Follows the Hub's own redirects. Sets `elsewhere` if the last leads to another host. */
static int look_up(const char *url, const char *token, struct pool *pool, const char **elsewhere,
                   struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {.url = url, .bearer = token};
    strings_add(pool, &request.headers, "Range: bytes=0-0");
    for (int hops = 0; hops < 5; hops++) {
        if (web_call(&web, &request, &reply, err) < 0)
            return -1;
        if (reply.status / 100 != 3)
            return reply.status < 400 || reply.status == 416 ? 0 : store_refusal(&reply, err);
        request.url = url_resolve(pool, &reply.url, web_header(&reply, "Location"));
        if (!text_after(request.url, pool_printf(pool, "%s/", reply.url.origin))) {
            *elsewhere = request.url;
            break;
        }
    }
    return 0;
}

static int needs_token(struct store *store, struct hub *hub, const char *url, struct dt_err *err)
{
    HOLD(&store->lock);
    if (hub->openness == UNTRIED) {
        int result = *hub->token ? look_up(url, NULL, &store->pool, &(const char *){0}, err) : 0;
        if (result < 0 && dt_err_is_transient(err))
            return -1;
        hub->openness = result == 0 ? OPEN_TO_ALL : NEEDS_TOKEN;
    }
    return hub->openness == NEEDS_TOKEN;
}

/* The Hub signs an address for each large file. Only the token opens the small ones. */
static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    (void)purpose;
    struct hub *hub = open_hub(store, err);
    if (!hub)
        return -1;
    bool is_model = text_equal(hub->kind, "models");
    const char *url = access->url =
        pool_printf(pool, "%s%s%s/%s/resolve/%s/%s", hub->endpoint, is_model ? "" : "/",
                    is_model ? "" : hub->kind, hub->repository, object->revision,
                    url_escape(pool, object->key, "/"));
    if (holder == FOR_OURSELVES) {
        access->bearer = hub->token;
        return 0;
    }
    int is_closed = needs_token(store, hub, url, err);
    if (is_closed <= 0)
        return is_closed;
    access->url = NULL;
    return object->hash_kind == DT__HASH_KIND__HASH_GIT_BLOB
               ? 0
               : look_up(url, hub->token, pool, &access->url, err);
}

const struct store_ops hub_store = {"hf://", list, .locate = locate};
