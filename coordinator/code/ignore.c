#include "coordinator/code/ignore.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "common/files.h"
#include "common/text.h"

#define FILE_LIMIT MIB

struct ignore_rule {
    const char *folder;
    struct strings parts; /* between the slashes */
    bool anchored, includes, only_folders;
};

static char *trim_pattern(char *line)
{
    size_t length = strlen(line += strspn(line, " \t"));
    while (length && isspace((unsigned char)line[length - 1]) &&
           (length < 2 || line[length - 2] != '\\'))
        line[--length] = '\0';
    return line;
}

void ignore_add(struct pool *pool, struct ignore_rules *rules, const char *folder,
                const char *lines)
{
    char *rest = pool_string(pool, lines);
    folder = pool_string(pool, folder);
    for (char *pattern; (pattern = text_split(&rest, '\n'));) {
        pattern = trim_pattern(pattern);
        struct ignore_rule rule = {.folder = folder, .includes = *pattern == '!'};
        if (*pattern == '#')
            continue;
        pattern += rule.includes;
        if ((rule.only_folders = text_ends_with(pattern, "/")))
            pattern[strlen(pattern) - 1] = '\0';
        rule.anchored = strchr(pattern, '/');
        /* git matches nothing for "./name", which nobody who types it intends. */
        for (char *part; (part = text_split(&pattern, '/'));)
            if (*part && !text_equal(part, "."))
                strings_add(pool, &rule.parts, part);
        if (rule.parts.count)
            POOL_APPEND(pool, rules->rules, rules->count, rule);
    }
}

int ignore_add_file(struct pool *pool, struct ignore_rules *rules, const char *folder,
                    const char *path, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return 0;
    if (file_read_text(path, FILE_LIMIT, &text, err) < 0)
        return -1;
    ignore_add(pool, rules, folder, buf_text(&text));
    return 0;
}

static const char *next_name(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : path + strlen(path);
}

static bool name_matches(const char *pattern, const char *path)
{
    char name[1024];
    text_copy(name, MIN(sizeof name, strcspn(path, "/") + 1), path);
    return fnmatch(pattern, name, 0) == 0;
}

/* Returns only to the latest "**", which is enough and keeps the time polynomial. */
static bool parts_match(char *const *parts, const char *path)
{
    char *const *after_stars = NULL;
    const char *stars_reach = NULL;
    while (*path) {
        if (*parts && text_equal(*parts, "**")) {
            if (!parts[1])
                return true;
            after_stars = ++parts;
            stars_reach = path;
        } else if (*parts && name_matches(*parts, path)) {
            parts++;
            path = next_name(path);
        } else if (after_stars) {
            parts = after_stars;
            path = stars_reach = next_name(stars_reach);
        } else {
            return false;
        }
    }
    return !*parts;
}

static bool rule_matches(const struct ignore_rule *rule, const char *path, bool is_folder)
{
    const char *below = *rule->folder ? path_below(rule->folder, path) : path;
    if (!below || (rule->only_folders && !is_folder))
        return false;
    return rule->anchored ? parts_match(rule->parts.items, below)
                          : fnmatch(rule->parts.items[0], path_base(path), 0) == 0;
}

enum verdict ignore_judge(const struct ignore_rules *rules, const char *path, bool is_folder)
{
    for (size_t i = rules->count; i-- > 0;)
        if (rule_matches(&rules->rules[i], path, is_folder))
            return rules->rules[i].includes ? INCLUDED : IGNORED;
    return NO_RULE;
}

bool ignore_includes_by_name(const struct ignore_rules *rules, const char *path, bool is_folder)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct ignore_rule *rule = &rules->rules[i];
        if (rule->includes && !strpbrk(rule->parts.items[rule->parts.count - 1], "*?") &&
            rule_matches(rule, path, is_folder))
            return true;
    }
    return false;
}
