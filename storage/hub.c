/* Hugging Face: hf://[datasets/]OWNER/NAME[@REVISION][/PATH]. */
#include "storage/internal.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "storage/hub_token.h"
#include "storage/json.h"

#define TOKEN_HINT                                                                                 \
    "for a gated or private one, ask for access, and set HF_TOKEN or run `hf auth login`"
#define REREAD_TOKEN_MS MINUTES(10)

enum {
    SIGNED_LISTS = 1024
};

enum openness {
    UNTRIED,
    OPEN_TO_ALL,
    NEEDS_TOKEN
};

/* An address that the Hub has signed. Nodes share it, as the Hub limits how many it signs. */
struct signed_address {
    const char *of, *url;
    int64_t fresh_until_s; /* on the wall clock */
    struct signed_address *next;
};

struct hub {
    const char *endpoint;
    const char *kind, *repository, *revision, *path;
    _Atomic int openness;
    /* The rest change, under the store's lock. */
    struct hub_token token;
    int64_t reread_at;
    struct signed_address *addresses[SIGNED_LISTS];
};

/* refs/pr/N and refs/convert/NAME are each one revision, slashes and all. */
static char *whole_revision(struct pool *pool, char *start, char **rest)
{
    if (!text_equal(start, "refs") || !*rest ||
        !(text_after(*rest, "pr/") || text_after(*rest, "convert/")))
        return start;
    const char *kind = text_split(rest, '/');
    return pool_printf(pool, "refs/%s/%s", kind, text_split(rest, '/'));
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
    hub->revision =
        revision ? url_unescape(pool, whole_revision(pool, revision, &rest), false) : "main";
    if (!owner || !name || !text_is_name(owner, 96) || !text_is_name(name, 96) || !hub->revision) {
        dt_err_set(err, DT_EUSAGE, NULL, "expected hf://[datasets/]OWNER/NAME[@REVISION][/PATH]");
        return NULL;
    }
    hub->repository = path_join(pool, owner, name);
    hub->path =
        pool_copy(pool, rest ? rest : "", rest ? strlen(rest) - text_ends_with(rest, "/") : 0);
    const char *endpoint = env_own_or("HF_ENDPOINT", HUB_URL);
    hub->endpoint = pool_copy(pool, endpoint, strlen(endpoint) - text_ends_with(endpoint, "/"));
    return store->state = hub;
}

/* Call with the lock held. */
static const char *fresh_token(struct store *store)
{
    struct hub *hub = store->state;
    if (!clock_left(hub->reread_at)) {
        hub->token = hub_token_find(&store->pool, hub->endpoint);
        hub->reread_at = clock_after(REREAD_TOKEN_MS);
    }
    return hub->token.text;
}

static const char *token_of(struct store *store)
{
    HOLD(&store->lock);
    return fresh_token(store);
}

/* Call with the lock held. */
static void explain_denial(const struct hub *hub, struct dt_err *err)
{
    if (err->code != DT_EDENIED || *err->hint)
        return;
    if (hub->token.has_run_out)
        dt_err_hint(err, "`hf auth login`: your login has run out");
    else if (hub->token.is_not_utf8)
        dt_err_hint(err, "`hf auth login`: the file of your token is not UTF-8 text");
    else if (*hub->token.text)
        dt_err_hint(err, "check its name, and that your account and token may read it");
    else
        dt_err_hint(err, "%s", "check its name; " TOKEN_HINT);
}

static json_t *ask(struct store *store, struct web *web, const char *url, struct web_reply *reply,
                   struct dt_err *err)
{
    const struct hub *hub = store->state;
    bool is_ours = text_after(url, hub->endpoint) && url[strlen(hub->endpoint)] == '/';
    struct web_request request = {
        .url = url, .bearer = is_ours ? token_of(store) : NULL, .follows = true};
    if (web_call(web, &request, reply, err) < 0)
        return NULL;
    json_t *json = web_succeeded(reply) ? json_from(&reply->body) : NULL;
    if (json)
        return json;
    store_refusal(reply, err);
    HOLD(&store->lock);
    explain_denial(hub, err);
    return NULL;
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
        object->redirects = json_is_object(large);
        object->size = (uint64_t)MAX(json_integer_value(json_object_get(entry, "size")), 0);
        digest_from_hex(listing->pool,
                        json_is_object(large) ? DT__HASH_KIND__HASH_SHA256
                                              : DT__HASH_KIND__HASH_GIT_BLOB,
                        json_field(json_is_object(large) ? large : entry, "oid"), object);
    }
    return 0;
}

/* The folder's whole tree, or else `only` one of its files. */
static int list_folder(struct store *store, struct listing listing, char *commit,
                       const char *folder, const char *only, struct dt_err *err)
{
    const struct hub *hub = store->state;
    struct pool *pool = listing.pool;
    AUTO(web_reply_free) struct web_reply reply = {0};
    listing.prefix = *folder ? pool_printf(pool, "%s/", folder) : "";
    const char *url = pool_printf(pool, "%s/api/%s/%s/tree/%s%s%s?recursive=%s", hub->endpoint,
                                  hub->kind, hub->repository, commit, *folder ? "/" : "",
                                  url_escape(pool, folder, ""), only ? "false" : "true");
    for (size_t pages = 0; url && pages < FILE_COUNT_LIMIT; pages++) {
        AUTO(json_release) json_t *entries = ask(store, listing.web, url, &reply, err);
        if (!entries || add_entries(&listing, entries, only, commit, err) < 0)
            return -1;
        const char *link = web_header(&reply, "Link"), *end = strstr(link, ">; rel=\"next\"");
        char *links = pool_copy(pool, link, end ? (size_t)(end - link) : 0);
        url = strrchr(links, '<') ? url_resolve(pool, &reply.url, strrchr(links, '<') + 1) : NULL;
    }
    return 0;
}

static char *revision_url(struct pool *pool, const struct hub *hub, const char *escaped)
{
    return pool_printf(pool, "%s/api/%s/%s/revision/%s", hub->endpoint, hub->kind, hub->repository,
                       escaped);
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    const struct hub *hub = open_hub(store, err);
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(json_release)
    json_t *revision =
        hub ? ask(store, listing->web, revision_url(pool, hub, url_escape(pool, hub->revision, "")),
                  &reply, err)
            : NULL;
    if (!revision)
        return -1;
    char *commit = url_escape(pool, json_field(revision, "sha"), "");
    if (!*hub->path && !*listing->set->destination)
        listing->set->destination = pool_string(pool, path_base(hub->repository));
    const char *slash = strrchr(hub->path, '/');
    if (*hub->path &&
        list_folder(store, *listing, commit,
                    pool_copy(pool, hub->path, slash ? (size_t)(slash - hub->path) : 0), hub->path,
                    err) < 0)
        return -1;
    return listing->set->n_objects ? 1 : list_folder(store, *listing, commit, hub->path, NULL, err);
}

static int resolve(const struct store *store, struct access access, struct pool *pool,
                   const char **elsewhere, struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    return link_resolve(&web, &access, pool, elsewhere, err);
}

/* One open file proves nothing, as a gated repository may show its README and licence to all. */
static int try_openness(struct store *store, const Dt__Object *object, const char *url,
                        struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(json_release)
    json_t *about =
        ask(store, &web, revision_url(&pool, store->state, object->revision), &reply, err);
    const json_t *gate = json_object_get(about, "gated");
    struct dt_err refusal;
    if (!about)
        return -1;
    if (json_is_string(gate) || json_is_true(gate))
        return NEEDS_TOKEN;
    if (resolve(store, (struct access){.url = url}, &pool, &(const char *){0}, &refusal) == 0)
        return OPEN_TO_ALL;
    if (!dt_err_is_transient(&refusal))
        return NEEDS_TOKEN;
    *err = refusal;
    return -1;
}

static int needs_token(struct store *store, const Dt__Object *object, const char *url,
                       struct dt_err *err)
{
    struct hub *hub = store->state;
    int openness = hub->openness;
    if (openness == UNTRIED)
        openness = *token_of(store) ? try_openness(store, object, url, err) : OPEN_TO_ALL;
    if (openness < 0)
        return -1;
    hub->openness = openness;
    return openness == NEEDS_TOKEN;
}

static struct signed_address *address_of(struct store *store, const char *url)
{
    uint8_t hash[crypto_shorthash_BYTES];
    crypto_shorthash(hash, (const uint8_t *)url, strlen(url),
                     (uint8_t[crypto_shorthash_KEYBYTES]){0});
    struct signed_address **list =
        &((struct hub *)store->state)->addresses[(hash[0] << 8 | hash[1]) % SIGNED_LISTS];
    for (struct signed_address *known = *list; known; known = known->next)
        if (text_equal(known->of, url))
            return known;
    struct signed_address *added = POOL_NEW(&store->pool, struct signed_address, 1);
    *added = (struct signed_address){pool_string(&store->pool, url), .next = *list};
    return *list = added;
}

/* One is handed out for the first quarter of its life, if it says how long that is. */
static int have_signed(struct store *store, const char *url, const char **signed_url,
                       struct dt_err *err)
{
    HOLD(&store->lock); /* so that nodes that are staged together ask once */
    struct signed_address *address = address_of(store, url);
    int64_t now_s = time(NULL);
    if (now_s >= address->fresh_until_s) {
        address->url = NULL;
        if (resolve(store, (struct access){.url = url, .bearer = fresh_token(store)}, &store->pool,
                    &address->url, err) < 0) {
            explain_denial(store->state, err);
            return -1;
        }
        const char *end = address->url ? strstr(address->url, "Expires=") : NULL;
        bool is_dated = end && end > address->url && (end[-1] == '?' || end[-1] == '&');
        int64_t end_s = is_dated ? strtoll(end + strlen("Expires="), NULL, 10) : 0;
        address->fresh_until_s = now_s + (MAX(end_s, now_s) - now_s) / 4;
    }
    *signed_url = address->url;
    return 0;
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
        access->bearer = token_of(store);
        return 0;
    }
    int is_closed = needs_token(store, object, url, err);
    if (is_closed <= 0)
        return is_closed;
    access->url = NULL;
    return object->hash_kind == DT__HASH_KIND__HASH_GIT_BLOB
               ? 0
               : have_signed(store, url, &access->url, err);
}

const struct store_ops hub_store = {"hf://", list, .locate = locate, .reading_hint = TOKEN_HINT};
