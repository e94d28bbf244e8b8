#include "coordinator/image/settings.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/files.h"
#include "common/ini.h"
#include "common/text.h"
#include "common/units.h"

#define SECTION "main"
#define COUNTER "_v_"
#define NO_DOCKERFILE "DUMMY_PATH" /* as ads writes it */

enum {
    FORMAT = 1,
    TAG_LIMIT = 128
};

static const struct key {
    const char *name;
    size_t offset;
} keys[] = {
    {"tag", offsetof(struct image_choices, tag)},
    {"registry", offsetof(struct image_choices, registry)},
    {"dockerfile", offsetof(struct image_choices, dockerfile)},
    {"source_folder", offsetof(struct image_choices, source_folder)},
    {"oci_key_mnt", offsetof(struct image_choices, key_mount)},
};

static const char **field(const struct image_choices *image, const struct key *key)
{
    return (const char **)((char *)image + key->offset);
}

/* A colon before the last slash is a registry's port. */
static void split_name(struct pool *pool, struct image_choices *image)
{
    const char *name = image->name, *colon = name ? strchr(path_base(name), ':') : NULL;
    if (!name || *name == '@')
        return;
    if (!image->registry)
        image->registry = colon ? pool_copy(pool, name, (size_t)(colon - name)) : name;
    if (!image->tag)
        image->tag = colon ? colon + 1 : "latest";
}

static char *name_for_folder(struct pool *pool)
{
    const char *here = path_real(pool, ".");
    struct strings words = {0};
    for (const char *at = path_base(here ? here : ""); *at; at++) {
        size_t length = 0;
        while ((unsigned char)at[length] < 0x80 && isalnum((unsigned char)at[length]))
            length++;
        char *word = pool_copy(pool, at, length);
        for (char *letter = word; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        if (length)
            strings_add(pool, &words, word);
        at += length ? length - 1 : 0;
    }
    return words.count ? strings_join(pool, &words, "-") : "job";
}

static char *next_tag(struct pool *pool, const char *tag)
{
    const char *digits = tag + strlen(tag);
    while (digits > tag && isdigit((unsigned char)digits[-1]))
        digits--;
    char *stem = pool_copy(pool, tag, (size_t)(digits - tag));
    int64_t number;
    if (!text_ends_with(stem, COUNTER) || !parse_count(digits, &number) || number == INT64_MAX)
        return pool_printf(pool, "%s" COUNTER "1", tag);
    return pool_printf(pool, "%s%0*lld", stem, (int)strlen(digits), (long long)number + 1);
}

static int check(const struct image_choices *image, struct dt_err *err)
{
    const char *registry = image->registry;
    if (!text_is_name(image->tag + (*image->tag == '_'), TAG_LIMIT))
        return dt_fail(err, DT_EUSAGE, "letters, digits, '.', '-' and '_'",
                       "'%s' cannot be an image's tag", image->tag);
    if (!isalnum((unsigned char)*registry) || strchr(path_base(registry), ':') ||
        strstr(registry, "//") ||
        registry[strspn(registry, "abcdefghijklmnopqrstuvwxyz0123456789._-:/")])
        return dt_fail(err, DT_EUSAGE, "HOST/PATH in lower case, without a tag",
                       "'%s' cannot be an image's repository", registry);
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        if (*field(image, key) && strpbrk(*field(image, key), "\r\n"))
            return dt_fail(err, DT_EUSAGE, NULL, "the %s has a line break in it", key->name);
    return 0;
}

/* Another tool's config.ini may be there, and is no concern of ours unless it has our keys. */
static int check_file(const struct ini *ini, struct dt_err *err)
{
    const char *format = ini_get(ini, SECTION, "dtrain_format");
    int64_t number = FORMAT;
    if (format && (!parse_count(format, &number) || number > FORMAT))
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain",
                       "it has format %s, and this version reads up to %d", format, FORMAT);
    for (size_t i = 0; i < ini->count; i++) {
        const struct ini_entry *entry = &ini->entries[i];
        for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
            if (strcasecmp(entry->name, key->name) != 0)
                continue;
            if (!*entry->section ||
                (!text_equal(entry->section, SECTION) && !strcasecmp(entry->section, SECTION)))
                return dt_fail(err, DT_EINVAL, NULL, "%s must stand below a line [" SECTION "]",
                               key->name);
            if (text_equal(entry->section, SECTION) && *entry->value &&
                ini_get(ini, SECTION, key->name) != entry->value)
                return dt_fail(err, DT_EINVAL, NULL, "%s is given twice", key->name);
        }
    }
    return 0;
}

int image_settle(struct pool *pool, struct image_choices *image, struct dt_err *err)
{
    struct ini ini;
    if (ini_read(pool, IMAGE_SETTINGS_FILE, &ini, err) < 0)
        return -1;
    if (check_file(&ini, err) < 0)
        return dt_wrap(err, IMAGE_SETTINGS_FILE);
    split_name(pool, image);
    const char *usual[] = {"latest", name_for_folder(pool), "Dockerfile", ".",
                           "~/.oci:/home/oci_dist_training/.oci"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char **value = field(image, &keys[i]), *stored = ini_get(&ini, SECTION, keys[i].name);
        if (!*value)
            *value = stored && !text_equal(stored, NO_DOCKERFILE) ? stored : usual[i];
    }
    if (image->increments && !image->skips_build)
        image->tag = next_tag(pool, image->tag);
    image->name = pool_printf(pool, "%s:%s", image->registry, image->tag);
    return check(image, err);
}

static bool sets_one_of_ours(struct pool *pool, const char *line)
{
    const char *name = text_trim(pool_copy(pool, line, strcspn(line, "=:")));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!strcasecmp(name, keys[i].name))
            return true;
    return !strcasecmp(name, "dtrain_format");
}

static void add_section(const struct image_choices *image, struct buf *out)
{
    buf_add_text(out, "[" SECTION "]\n");
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++)
        buf_printf(out, "%s = %s\n", key->name, *field(image, key));
    buf_printf(out, "dtrain_format = %d\n", FORMAT);
}

int image_remember(const struct image_choices *image, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf before = {0}, after = {0};
    if (file_read_text(IMAGE_SETTINGS_FILE, MIB, &before, err) < 0 && err->code != DT_ENOTFOUND)
        return -1;
    bool is_in_section = false, is_written = false;
    char *rest = buf_text(&before);
    for (const char *line; (line = text_split(&rest, '\n')) && (rest || *line);) {
        char *bare = text_trim(text_with_plain_spaces(pool_string(&pool, line)));
        if (*bare == '[')
            is_in_section =
                text_equal(text_trim(pool_copy(&pool, bare + 1, strcspn(bare + 1, "]"))), SECTION);
        if (*bare == '[' && is_in_section && !is_written)
            add_section(image, &after);
        else if (!is_in_section || (*bare != '[' && !sets_one_of_ours(&pool, bare)))
            buf_printf(&after, "%s\n", line);
        is_written = is_written || is_in_section;
    }
    if (!is_written)
        add_section(image, &after);
    struct stat info = {.st_mode = 0644};
    const char *real = path_real(&pool, IMAGE_SETTINGS_FILE);
    stat(IMAGE_SETTINGS_FILE, &info);
    return file_replace(real ? real : IMAGE_SETTINGS_FILE, after.data, after.len,
                        info.st_mode & 0777, SURVIVES_POWER_LOSS, err);
}
