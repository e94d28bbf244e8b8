#include "common/ini.h"

#include <ini.h>
#include <pthread.h>
#include <strings.h>

#include "common/files.h"
#include "common/text.h"

#define LINE_LIMIT (16 * KIB)

struct reading {
    struct pool *pool;
    struct ini *ini;
};

/* As Python's configparser, which writes these files, has no comments after a value. */
static void configure(void)
{
    ini_allow_multiline = ini_allow_inline_comments = false;
    ini_max_line = LINE_LIMIT;
}

static int add_entry(void *context, const char *section, const char *name, const char *value)
{
    struct reading *reading = context;
    struct pool *pool = reading->pool;
    struct ini_entry entry = {text_trim(pool_string(pool, section)), pool_string(pool, name),
                              pool_string(pool, value)};
    POOL_APPEND(pool, reading->ini->entries, reading->ini->count, entry);
    return true;
}

int ini_read(struct pool *pool, const char *path, struct ini *ini, struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure);
    *ini = (struct ini){0};
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(path, MIB, &text, err) < 0)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    int line = ini_parse_string(text_with_plain_spaces(buf_text(&text)), add_entry,
                                &(struct reading){pool, ini});
    return line ? dt_fail(err, DT_EINVAL, NULL, "%s: line %d is neither [section] nor name = value",
                          path, line)
                : 0;
}

const char *ini_get(const struct ini *ini, const char *section, const char *name)
{
    for (size_t i = ini->count; i-- > 0;) {
        const struct ini_entry *entry = &ini->entries[i];
        if (text_equal(entry->section, section) && !strcasecmp(entry->name, name) && *entry->value)
            return entry->value;
    }
    return NULL;
}
