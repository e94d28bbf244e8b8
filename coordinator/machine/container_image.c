#include "coordinator/machine/container_image.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/web/client.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/say.h"

/* One PyTorch release in two builds: the older CUDA runs on more hosts, but not on Blackwell. */
#define DEFAULT_IMAGE "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime"
#define BLACKWELL_IMAGE "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"

#define DOCKER_HUB "registry-1.docker.io"
#define PATIENCE_MS SECONDS(5)
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz0123456789._-"
#define ANY_CASE LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* A registry calls a manifest unknown if it is of a kind that was not asked for. */
#define ACCEPT                                                                                     \
    "Accept: application/vnd.oci.image.index.v1+json, "                                            \
    "application/vnd.oci.image.manifest.v1+json, "                                                 \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

const char *container_image_for(const struct requirements *requirements, bool is_blackwell)
{
    return requirements->image ? requirements->image
           : is_blackwell      ? BLACKWELL_IMAGE
                               : DEFAULT_IMAGE;
}

double container_image_cuda(const char *image)
{
    for (const char *at = image; (at = strstr(at, "cuda")); at++) {
        const char *version = at + 4 + (at[4] == '-' || at[4] == ':');
        double number = isdigit((unsigned char)*version) ? strtod(version, NULL) : 0;
        if (number > 0)
            return number >= 100 ? floor(number) / 10 : number; /* "cuda121" is 12.1 */
    }
    return 0;
}

bool container_image_is_blamed(const char *message)
{
    static const char *const signs[] = {
        "manifest unknown",          "unauthorized",
        "pull access denied",        "requested access to the resource is denied",
        "repository does not exist", "invalid reference format",
        "no matching manifest",      "exec format error",
        "executable file not found", NULL};
    return text_mentions_any(message, signs) ||
           (strstr(message, "failed to resolve reference") && strstr(message, ": not found"));
}

struct reference {
    const char *registry, *repository;
    const char *version; /* a tag or a digest; NULL if the choice is left to the provider */
};

static bool is_made_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

/* [REGISTRY/]REPOSITORY[:TAG][@DIGEST] */
static bool parse_reference(struct pool *pool, const char *image, struct reference *out)
{
    char *name = pool_string(pool, image);
    size_t first = strcspn(name, "/");
    bool has_registry =
        name[first] && (strcspn(name, ".:") < first || text_after(name, "localhost/"));
    const char *registry = has_registry ? text_split(&name, '/') : "docker.io";
    char *digest = name, *tag = text_split(&digest, '@');
    const char *repository = text_split(&tag, ':');
    bool is_hub = text_equal(registry, "docker.io") || text_equal(registry, "index.docker.io");
    *out = (struct reference){
        is_hub ? DOCKER_HUB : registry,
        is_hub && !strchr(repository, '/') ? path_join(pool, "library", repository) : repository,
        digest ? digest : tag};
    return is_made_of(registry, ANY_CASE ":[]") && is_made_of(repository, LOWER_CASE "/") &&
           *repository != '/' && !text_ends_with(repository, "/") && !strstr(repository, "..") &&
           (!tag || is_made_of(tag, ANY_CASE)) && (!digest || is_made_of(digest, ANY_CASE ":+"));
}

struct inquiry {
    struct pool pool;
    struct web web;
    struct web_reply reply;
};

static void inquiry_free(struct inquiry *inquiry)
{
    web_reply_free(&inquiry->reply);
    web_close(&inquiry->web);
    pool_free(&inquiry->pool);
}

/* Returns the status, or 0 if no reply came. */
static int get(struct inquiry *inquiry, const char *url, const char *token)
{
    struct web_request request = {.url = url, .bearer = token, .follows = true};
    strings_add(&inquiry->pool, &request.headers, ACCEPT ", application/json");
    bool failed = web_send(&inquiry->web, &request, &inquiry->reply, &(struct dt_err){0}) < 0;
    return failed ? 0 : inquiry->reply.status;
}

/* Of a challenge such as: Bearer realm="https://...",service="..." */
static const char *parameter(struct pool *pool, const char *challenge, const char *name)
{
    const char *start = pool_printf(pool, "%s=\"", name), *at = strstr(challenge, start);
    return at ? pool_copy(pool, at + strlen(start), strcspn(at + strlen(start), "\"")) : "";
}

/* The one that anybody may have, in answer to the latest reply's challenge. NULL if there is none.
 */
static const char *fetch_token(struct inquiry *inquiry, const char *repository)
{
    struct pool *pool = &inquiry->pool;
    const char *challenge = web_header(&inquiry->reply, "WWW-Authenticate");
    const char *realm = parameter(pool, challenge, "realm");
    if (!*realm || (inquiry->reply.url.is_secure && !text_after(realm, "https://")))
        return NULL;
    const char *url = pool_printf(
        pool, "%s%cservice=%s&scope=repository:%s:pull", realm, strchr(realm, '?') ? '&' : '?',
        url_escape(pool, parameter(pool, challenge, "service"), ""), repository);
    if (get(inquiry, url, NULL) != 200)
        return NULL;
    AUTO(json_free) cJSON *json = cJSON_Parse(buf_text(&inquiry->reply.body));
    const char *token = json_text(json, "token", json_text(json, "access_token", ""));
    return is_made_of(token, ANY_CASE "~+/=:") ? pool_string(pool, token) : NULL;
}

static bool has_error(struct web_reply *reply, const char *code)
{
    AUTO(json_free) cJSON *json = cJSON_Parse(buf_text(&reply->body));
    return text_equal(json_text(cJSON_GetArrayItem(json_get(json, "errors"), 0), "code", ""), code);
}

int container_image_check(const char *image, const char *service, struct dt_err *err)
{
    AUTO(inquiry_free) struct inquiry inquiry = {.web.patience_ms = PATIENCE_MS};
    struct pool *pool = &inquiry.pool;
    struct reference name;
    if (!parse_reference(pool, image, &name))
        return dt_fail(err, DT_EUSAGE, "--image [REGISTRY/]NAME:TAG, with the name in lower case",
                       "--image is not the name of an image");
    const char *origin =
        env_own_or("DTRAIN_REGISTRY_URL", pool_printf(pool, "https://%s", name.registry));
    const char *url = path_join(pool, text_trim(pool_string(pool, origin)),
                                pool_printf(pool, "v2/%s/manifests/%s", name.repository,
                                            name.version ? name.version : "latest"));
    int status = get(&inquiry, url, NULL);
    bool is_guarded = status == 401;
    const char *token = is_guarded ? fetch_token(&inquiry, name.repository) : NULL;
    if (token)
        status = get(&inquiry, url, token);
    /* A registry with logins may deny a private repository's existence to a stranger. */
    bool is_nameless = status == 404 && has_error(&inquiry.reply, "NAME_UNKNOWN");
    if ((is_nameless && !is_guarded) ||
        (status == 404 && name.version && has_error(&inquiry.reply, "MANIFEST_UNKNOWN")))
        return dt_fail(err, DT_EINVAL, "another --image, after checking its name and tag",
                       "%s has no image %s", name.registry, image);
    if (is_nameless || status == 401 || status == 403)
        say_warning("%s has no public image %s; unless %s has a login for it, the first "
                    "machine will fail to pull it",
                    name.registry, image, service);
    return 0;
}
