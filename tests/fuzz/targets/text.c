/* Small languages: numbers, addresses, words, and text on its way to a terminal. */
#include <math.h>

#include "common/text.h"
#include "common/units.h"
#include "common/web/url.h"
#include "common/words.h"
#include "coordinator/machine/ssh_address.h"
#include "proto/endpoint.h"
#include "storage/store.h"
#include "tests/fuzz/targets.h"

static bool fuzz_units(struct trial *trial)
{
    const char *text = next_text(trial);
    int64_t count = 0, ms = 0, bytes = 0;
    double decimal = 0, quantity = 0;
    bool is_count = parse_count(text, &count), is_decimal = parse_decimal(text, &decimal);
    bool is_duration = parse_duration(text, &ms), is_size = parse_size(text, &bytes);
    bool is_quantity = parse_quantity(text, &quantity);
    REQUIRE(!is_count || count >= 0);
    REQUIRE(!is_decimal || (isfinite(decimal) && decimal >= 0));
    REQUIRE(!is_quantity || (isfinite(quantity) && quantity >= 0));
    REQUIRE(!is_duration || (ms >= 0 && *format_duration(ms).text));
    REQUIRE(!is_size || (bytes >= 0 && *format_size((uint64_t)bytes).text));
    return is_duration || is_size || time_from_iso(text);
}

/* An address, then a reference from it. */
static bool fuzz_url(struct trial *trial)
{
    struct pool *pool = trial->pool;
    const char *text = next_text(trial), *unescaped = url_unescape(pool, text, true);
    REQUIRE(!unescaped || strlen(unescaped) <= strlen(text));
    REQUIRE(text_equal(url_unescape(pool, url_escape(pool, text, "/"), true), text));
    const char *redacted = url_redact(pool, text);
    struct url url, origin;
    if (!judged(trial, url_parse(pool, text, &url, trial->err) == 0))
        return false;
    REQUIRE(!strpbrk(redacted, "?#"));
    REQUIRE(*url.host && url.port > 0 && url.port <= UINT16_MAX && *url.target == '/');
    REQUIRE(!strpbrk(url.target, " \r\n") && !strpbrk(url.authority, " \r\n@/"));
    REQUIRE(url_parse(pool, url.origin, &origin, trial->err) == 0);
    REQUIRE(text_equal(origin.host, url.host) && origin.port == url.port);
    const char *next = url_resolve(pool, &url, next_text(trial));
    return judged(trial, url_parse(pool, next, &url, trial->err) == 0);
}

static bool fuzz_host_address(struct trial *trial)
{
    const char *text = next_text(trial);
    const Dt__Endpoint *endpoint = endpoint_parse(trial->pool, "--flag", text, 1, trial->err);
    judged(trial, endpoint);
    REQUIRE(!endpoint || (*endpoint->host && endpoint->port <= UINT16_MAX));
    struct machine machine = {.id = text};
    if (!judged(trial, ssh_address_read(trial->pool, &machine, trial->err) == 0))
        return false;
    /* ssh would take either for a flag. */
    REQUIRE(*machine.ssh_routes->host != '-' && (!machine.ssh_user || *machine.ssh_user != '-'));
    return true;
}

/* Quoted, any text must be one word, and itself. */
static bool fuzz_words(struct trial *trial)
{
    const char *text = next_text(trial), *quoted = text_shell_quote(trial->pool, text);
    struct strings words = {0}, one = {0};
    REQUIRE(text_split_words(trial->pool, quoted, &one, trial->err) == 0);
    REQUIRE(one.count == 1 && text_equal(one.items[0], text));
    bool is_split = judged(trial, text_split_words(trial->pool, text, &words, trial->err) == 0);
    REQUIRE(is_split || words.count == 0);
    return words.count;
}

/* The only escape sequence that may be left is ESC [ digits m. */
static void require_harmless(struct buf *shown, enum colours colours)
{
    const uint8_t *text = (const uint8_t *)buf_text(shown);
    for (size_t at = 0; at < shown->len; at++) {
        if (colours == KEEP_COLOURS && text[at] == '\033' && text[at + 1] == '[') {
            at += 2 + strspn(shown->data + at + 2, "0123456789;:");
            REQUIRE(text[at] == 'm');
        }
        REQUIRE((text[at] >= ' ' || text[at] == '\t') && text[at] != 0x7f);
        REQUIRE(text[at] != 0xc2 || text[at + 1] >= 0xa0); /* C1 controls */
    }
}

static bool fuzz_terminal_text(struct trial *trial)
{
    AUTO(buf_free) struct buf plain = {0}, coloured = {0};
    struct part bytes = next_part(trial);
    text_add_printable(&plain, bytes.data, bytes.size, DROP_COLOURS);
    text_add_printable(&coloured, bytes.data, bytes.size, KEEP_COLOURS);
    require_harmless(&plain, DROP_COLOURS);
    require_harmless(&coloured, KEEP_COLOURS);
    REQUIRE(text_equal(text_printable(trial->pool, plain.data), plain.data));
    REQUIRE(text_width(text_shorten(trial->pool, plain.data, 10)) <= 10);
    return plain.len;
}

static bool fuzz_text_encoding(struct trial *trial)
{
    AUTO(buf_free) struct buf text = {0};
    struct part bytes = next_part(trial);
    if (!judged(trial, text_decode(bytes.data, bytes.size, &text, trial->err) == 0))
        return false;
    REQUIRE(strlen(buf_text(&text)) == text.len);
    REQUIRE(!strstr(text_with_plain_spaces(text.data), "\xc2\xa0"));
    return true;
}

const struct target text_targets[] = {
    TARGET(units),         TARGET(url), TARGET(host_address), TARGET(words), TARGET(terminal_text),
    TARGET(text_encoding), {0},
};
