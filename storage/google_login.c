#include "storage/google_login.h"

#include <sodium.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/spawn.h"
#include "common/text.h"
#include "storage/json.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define RENEW_EARLY_MS MINUTES(4)
#define CLI_TOKEN_MS MINUTES(5) /* the least that gcloud leaves on one */

enum {
    USUAL_LIFE_S = 3600
};

static char *url_base64(struct pool *pool, const void *data, size_t size)
{
    const int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t room = sodium_base64_encoded_len(size, variant);
    return sodium_bin2base64(pool_alloc(pool, room), room, data, size, variant);
}

static const char *assertion_form(const json_t *account, struct pool *pool, struct dt_err *err)
{
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    json_int_t now = time(NULL) - 10;
    const char *claims = json_take_text(
        pool, json_pack("{ss ss ss sI sI}", "iss", json_field(account, "client_email"), "scope",
                        SCOPE, "aud", TOKEN_URL, "iat", now, "exp", now + 3600));
    const char *text = pool_printf(pool, "%s.%s", url_base64(pool, header, strlen(header)),
                                   url_base64(pool, claims, strlen(claims)));
    uint8_t *signature;
    int size = google_sign(json_field(account, "private_key"), text, pool, &signature, err);
    return size < 0 ? NULL
                    : pool_printf(pool, "grant_type=%s&assertion=%s.%s",
                                  "urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer", text,
                                  url_base64(pool, signature, (size_t)size));
}

/* One that comes with little life left still serves a while, or each use would fetch another. */
static void set_life(struct google_token *token, int64_t life_ms)
{
    token->expires_at = clock_after(life_ms);
    token->renew_at = clock_after(MAX(life_ms - RENEW_EARLY_MS, life_ms / 5));
}

int login_read_token(struct pool *pool, const struct web_reply *reply, struct google_token *token,
                     struct dt_err *err)
{
    AUTO(json_release) json_t *json = json_from(&reply->body);
    if (!web_succeeded(reply) || !*json_field(json, "access_token"))
        return store_refusal(reply, err);
    json_int_t seconds = json_integer_value(json_object_get(json, "expires_in"));
    token->text = pool_string(pool, json_field(json, "access_token"));
    if (seconds > 0)
        set_life(token, SECONDS(MIN(seconds, INT32_MAX)));
    return 0;
}

int login_exchange(struct pool *pool, const char *url, const char *form, struct google_token *token,
                   struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {"POST", url, .size = strlen(form), .text = form};
    request.content_type = FORM_TYPE;
    if (web_call(&web, &request, &reply, err) < 0 || login_read_token(pool, &reply, token, err) < 0)
        return dt_wrap(err, "getting a token from Google");
    return 0;
}

int login_with_gcloud(struct pool *pool, char *const *argv, struct google_token *token,
                      struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(argv, "", 0, MINUTES(1), &result, err) < 0)
        return -1;
    const char *text = text_trim(buf_text(&result.output));
    if (result.exit_code || !*text)
        return dt_fail(err, DT_EDENIED, NULL, "gcloud failed: %.300s",
                       text_trim(buf_text(&result.errors)));
    token->text = pool_string(pool, text);
    set_life(token, CLI_TOKEN_MS);
    return 0;
}

static const char *escaped_field(struct pool *pool, const json_t *object, const char *key)
{
    return url_escape(pool, json_field(object, key), "");
}

static const char *refresh_form(const json_t *user, struct pool *pool)
{
    return pool_printf(
        pool, "grant_type=refresh_token&client_id=%s&client_secret=%s&refresh_token=%s",
        escaped_field(pool, user, "client_id"), escaped_field(pool, user, "client_secret"),
        escaped_field(pool, user, "refresh_token"));
}

/* What another identity provider has issued, in a file or at an address. */
static int read_subject(struct pool *pool, json_t *source, struct buf *out, struct dt_err *err)
{
    if (*json_field(source, "file"))
        return file_read_text(json_field(source, "file"), MIB, out, err);
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {.url = json_field(source, "url")};
    json_t *headers = json_object_get(source, "headers");
    for (void *at = json_object_iter(headers); at; at = json_object_iter_next(headers, at))
        strings_add(pool, &request.headers,
                    pool_printf(pool, "%s: %s", json_object_iter_key(at),
                                json_field(headers, json_object_iter_key(at))));
    if (web_call(&web, &request, &reply, err) < 0)
        return -1;
    buf_add_text(out, buf_text(&reply.body));
    return web_succeeded(&reply) ? 0 : store_refusal(&reply, err);
}

static const char *federation_form(const json_t *account, struct pool *pool, struct dt_err *err)
{
    json_t *source = json_object_get(account, "credential_source");
    const json_t *format = json_object_get(source, "format");
    AUTO(buf_free) struct buf text = {0};
    if (read_subject(pool, source, &text, err) < 0) {
        dt_err_prefix(err, "the external account's credential_source");
        return NULL;
    }
    AUTO(json_release) json_t *json = json_from(&text);
    const char *subject = text_equal(json_field(format, "type"), "json")
                              ? json_field(json, json_field(format, "subject_token_field_name"))
                              : text_trim(buf_text(&text));
    const char *project = json_field(account, "workforce_pool_user_project");
    const char *options =
        *project ? json_take_text(pool, json_pack("{ss}", "userProject", project)) : "";
    return pool_printf(
        pool, "%s&audience=%s&scope=%s&subject_token_type=%s&subject_token=%s%s%s", EXCHANGE_FORM,
        escaped_field(pool, account, "audience"), url_escape(pool, SCOPE, ""),
        escaped_field(pool, account, "subject_token_type"), url_escape(pool, subject, ""),
        *options ? "&options=" : "", url_escape(pool, url_escape(pool, options, "/"), ""));
}

static bool is_plain_federation(const json_t *account)
{
    const json_t *source = json_object_get(account, "credential_source");
    return text_equal(json_field(account, "type"), "external_account") &&
           !*json_field(account, "client_id") && !*json_field(source, "environment_id") &&
           (*json_field(source, "file") || *json_field(source, "url"));
}

/* Returns 1 for a kind that takes Google's own tools. */
static int log_in(struct pool *pool, const json_t *account, struct google_token *token,
                  struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    const char *type = json_field(account, "type"), *form;
    const char *url = json_field(account, is_plain_federation(account) ? "token_url" : "token_uri");
    if (text_equal(type, "service_account"))
        form = assertion_form(account, &scratch, err);
    else if (text_equal(type, "authorized_user"))
        form = refresh_form(account, &scratch);
    else if (is_plain_federation(account))
        form = federation_form(account, &scratch, err);
    else
        return 1;
    return form ? login_exchange(pool, *url ? url : TOKEN_URL, form, token, err) : -1;
}

static int impersonate(struct pool *pool, const json_t *file, const char *bearer,
                       struct google_token *token, struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    json_int_t life_s = json_integer_value(json_object_get(
        json_object_get(file, "service_account_impersonation"), "token_lifetime_seconds"));
    const char *body = json_take_text(
        pool, json_pack("{s[s] ss sO*}", "scope", SCOPE, "lifetime",
                        pool_printf(pool, "%llds", life_s > 0 ? life_s : USUAL_LIFE_S), "delegates",
                        json_object_get(file, "delegates")));
    struct web_request request = {"POST", json_field(file, "service_account_impersonation_url"),
                                  bearer, .size = strlen(body), .text = body};
    request.content_type = JSON_TYPE;
    if (web_call(&web, &request, &reply, err) < 0)
        return -1;
    AUTO(json_release) json_t *json = json_from(&reply.body);
    if (!web_succeeded(&reply) || !*json_field(json, "accessToken"))
        return store_refusal(&reply, err);
    token->text = pool_string(pool, json_field(json, "accessToken"));
    set_life(token, SECONDS(MAX(time_from_iso(json_field(json, "expireTime")) - time(NULL), 1)));
    return 0;
}

/* gcloud reads the same file. */
static int leave_to_gcloud(struct pool *pool, const char *type, struct google_token *token,
                           struct dt_err *err)
{
    char *argv[] = {"gcloud", "auth", "application-default", "print-access-token", NULL};
    return login_with_gcloud(pool, argv, token, err) == 0
               ? 0
               : dt_fail(err, DT_EDENIED,
                         "install gcloud, or name another file in GOOGLE_APPLICATION_CREDENTIALS",
                         "these Google credentials, of type '%.60s', need gcloud: %s", type,
                         err->msg);
}

int login_with_file(struct pool *pool, const char *text, struct google_token *token,
                    struct dt_err *err)
{
    AUTO(json_release) json_t *file = json_loads(text, 0, NULL);
    const char *type = json_field(file, "type");
    bool has_source = text_equal(type, "impersonated_service_account");
    bool impersonates = has_source || *json_field(file, "service_account_impersonation_url");
    struct google_token first = {0};
    int result = log_in(pool, has_source ? json_object_get(file, "source_credentials") : file,
                        impersonates ? &first : token, err);
    if (result > 0)
        return leave_to_gcloud(pool, type, token, err);
    if (result == 0 && impersonates && impersonate(pool, file, first.text, token, err) < 0)
        return dt_wrap(err, "impersonating the service account");
    return result;
}
