#include "common/ini.h"

#include <ini.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>

#include "common/files.h"
#include "common/text.h"

#define LINE_LIMIT (16 * KIB)

struct reading {
    struct pool *pool;
    struct ini *ini;
    char *rest;
    const char *section;
    size_t indent; /* of this line */
    const char *parent;
    size_t parent_indent;
};

/* As Python's configparser, which writes these files, has no comments after a value. */
static void configure(void)
{
    ini_allow_multiline = ini_allow_inline_comments = false;
    ini_max_line = LINE_LIMIT;
}

/* inih tells of neither indentation nor empty sections, and cuts a section's name at 49 bytes. */
static char *next_line(char *line, int size, void *context)
{
    struct reading *reading = context;
    const char *text = text_split(&reading->rest, '\n');
    if (!text)
        return NULL;
    reading->indent = strspn(text, " \t");
    const char *name = text_after(text + reading->indent, "[");
    if (name) {
        reading->section = text_trim(pool_copy(reading->pool, name, strcspn(name, "]")));
        strings_add(reading->pool, &reading->ini->sections, reading->section);
        reading->parent = NULL;
    }
    text_copy(line, (size_t)size, strlen(text) < (size_t)size ? text : "too long");
    return line;
}

static int add_entry(void *context, const char *section, const char *name, const char *value)
{
    (void)section;
    struct reading *reading = context;
    struct pool *pool = reading->pool;
    struct ini_entry entry = {reading->section, pool_string(pool, name), pool_string(pool, value)};
    if (reading->parent && reading->indent > reading->parent_indent) {
        entry.name = pool_printf(pool, "%s.%s", reading->parent, name);
    } else {
        reading->parent = *value ? NULL : entry.name;
        reading->parent_indent = reading->indent;
    }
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
    struct reading reading = {pool, ini, text_with_plain_spaces(buf_text(&text)), .section = ""};
    int line = ini_parse_stream(next_line, &reading, add_entry, &reading);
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
