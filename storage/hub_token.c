#include "storage/hub_token.h"

#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/ini.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/client.h"
#include "storage/json.h"

#define CLIENT_ID "26be6b09-91c5-47da-9861-d2d2bb7a7e36" /* that `hf auth login` signs in as */
#define RENEW_EARLY_S 3600
#define PATIENCE_MS SECONDS(30)

/* The active token, and its section among those that are stored. */
struct login {
    const char *path, *stored_path;
    const char *token, *refresh_token, *section;
    int64_t expires_s; /* 0: never */
    struct ini stored;
    bool is_not_utf8;
};

static void read_login(struct pool *pool, struct login *login)
{
    AUTO(buf_free) struct buf text = {0};
    struct dt_err err;
    *login = (struct login){login->path, .stored_path = login->stored_path};
    login->is_not_utf8 =
        file_read_text(login->path, 16 * KIB, &text, &err) < 0 && err.code == DT_EINVAL;
    login->token = pool_string(pool, text_trim(buf_text(&text)));
    if (ini_read(pool, login->stored_path, &login->stored, &err) < 0)
        return;
    for (size_t i = 0; i < login->stored.sections.count; i++) {
        const char *section = login->stored.sections.items[i];
        const char *token = ini_get(&login->stored, section, "hf_token"),
                   *expires = ini_get(&login->stored, section, "expires_at");
        if (!token || !text_equal(token, login->token) || !expires ||
            !parse_count(expires, &login->expires_s))
            continue;
        login->section = section;
        login->refresh_token = ini_get(&login->stored, section, "refresh_token");
    }
}

static bool needs_renewing(const struct login *login)
{
    return login->refresh_token && login->expires_s - time(NULL) < RENEW_EARLY_S;
}

/* The Hub may have replaced the refresh token too, and the library needs the new one. */
static void save_login(const struct login *login)
{
    AUTO(buf_free) struct buf text = {0};
    struct dt_err ignored;
    for (size_t i = 0; i < login->stored.sections.count; i++) {
        const char *section = login->stored.sections.items[i];
        bool is_ours = text_equal(section, login->section);
        buf_printf(&text, "[%s]\n", section);
        if (is_ours)
            buf_printf(&text, "hf_token = %s\nrefresh_token = %s\n", login->token,
                       login->refresh_token);
        if (is_ours && login->expires_s)
            buf_printf(&text, "expires_at = %lld\n", (long long)login->expires_s);
        for (size_t k = 0; !is_ours && k < login->stored.count; k++) {
            const struct ini_entry *entry = &login->stored.entries[k];
            if (text_equal(entry->section, section))
                buf_printf(&text, "%s = %s\n", entry->name, entry->value);
        }
        buf_add_text(&text, "\n");
    }
    if (file_replace(login->stored_path, text.data, text.len, 0600, SURVIVES_POWER_LOSS,
                     &ignored) == 0)
        file_replace(login->path, login->token, strlen(login->token), 0600, SURVIVES_POWER_LOSS,
                     &ignored);
}

static void renew(struct pool *pool, const char *endpoint, struct login *login)
{
    AUTO(web_close) struct web web = {.patience_ms = PATIENCE_MS};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *form =
        pool_printf(pool, "grant_type=refresh_token&refresh_token=%s&client_id=%s",
                    url_escape(pool, login->refresh_token, ""),
                    url_escape(pool, env_own_or("HF_DEVICE_CODE_OAUTH_CLIENT_ID", CLIENT_ID), ""));
    struct web_request request = {"POST", path_join(pool, endpoint, "oauth/token"),
                                  .size = strlen(form), .text = form};
    request.content_type = FORM_TYPE;
    if (web_call(&web, &request, &reply, &(struct dt_err){0}) < 0)
        return;
    AUTO(json_release) json_t *json = json_from(&reply.body);
    const char *token = json_field(json, "access_token"), *next = json_field(json, "refresh_token");
    json_int_t life_s = json_integer_value(json_object_get(json, "expires_in"));
    if (!*token || strpbrk(token, "\r\n") || strpbrk(next, "\r\n"))
        return;
    login->token = pool_string(pool, token);
    login->refresh_token = *next ? pool_string(pool, next) : login->refresh_token;
    login->expires_s = life_s > 0 ? time(NULL) + MIN(life_s, INT32_MAX) : 0;
    save_login(login);
}

/* Under the library's own lock, as a refresh token may be good only once. */
static void renew_in_turn(struct pool *pool, const char *endpoint, struct login *login)
{
    AUTO(io_close)
    int lock = file_lock(pool_printf(pool, "%s.lock", login->stored_path), clock_after(PATIENCE_MS),
                         &(struct dt_err){0});
    read_login(pool, login);
    if (lock >= 0 && needs_renewing(login))
        renew(pool, endpoint, login);
}

struct hub_token hub_token_find(struct pool *pool, const char *endpoint)
{
    const char *given = env_own_or("HF_TOKEN", env_own("HUGGING_FACE_HUB_TOKEN"));
    if (given)
        return (struct hub_token){.text = text_trim(pool_string(pool, given))};
    const char *cache =
        env_own_or("XDG_CACHE_HOME", path_join(pool, env_own_or("HOME", "/"), ".cache"));
    const char *home = env_own_or("HF_HOME", path_join(pool, cache, "huggingface"));
    struct login login = {
        .path = path_with_home(pool, env_own_or("HF_TOKEN_PATH", path_join(pool, home, "token")))};
    login.stored_path = path_join(pool, path_parent(pool, login.path), "stored_tokens");
    read_login(pool, &login);
    if (needs_renewing(&login))
        renew_in_turn(pool, endpoint, &login);
    /* The Hub would refuse it even for what is public. */
    bool has_run_out = login.expires_s && login.expires_s <= time(NULL);
    return (struct hub_token){has_run_out ? "" : login.token, has_run_out, login.is_not_utf8};
}
