#include "coordinator/job/job_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "coordinator/base/yaml_file.h"
#include "lib/settings/settings.h"

enum {
    DEPTH_LIMIT = 8,
    KNOWN_VERSION = 1,
    SHOWN_WIDTH = 40
};

/* Keys that are not flags. */
static const struct option_spec own_keys[] = {
    {.name = "args", .kind = OPTION_WORDS},
    {.name = "query", .kind = OPTION_WORDS},
    {.name = "hosts", .kind = OPTION_WORDS},
    {.name = "version", .kind = OPTION_COUNT},
    {0},
};

static bool has_trait(const char *name, enum setting_trait trait)
{
    const struct setting *row = setting_named(name);
    return row && (row->traits & trait);
}

static bool is_refused(const char *name)
{
    return text_equal(name, "help") || text_equal(name, "file") ||
           has_trait(name, IS_NEVER_IN_FILE);
}

struct reader {
    struct pool *pool;
    const struct option_spec *const *tables;
    const char *folder;
    yaml_document_t *document;
    struct job_file file;
    struct strings seen;
    size_t line; /* of what is being read, for errors */
};

static bool is_one_of(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (strcasecmp(text, *words) == 0)
            return true;
    return false;
}

static const char *shown(struct pool *pool, const char *text)
{
    return text_shorten(pool, text_printable(pool, text), SHOWN_WIDTH);
}

static const yaml_node_t *visit(struct reader *reader, int index)
{
    const yaml_node_t *node = yaml_document_get_node(reader->document, index);
    reader->line = node->start_mark.line + 1;
    return node;
}

static bool has_several_lines(const yaml_node_t *node)
{
    if (yaml_is_block(node))
        return strchr(yaml_text(node), '\n') != strrchr(yaml_text(node), '\n');
    return yaml_has_style(node, YAML_PLAIN_SCALAR_STYLE) &&
           node->end_mark.line > node->start_mark.line;
}

/* Only a value in quotes can come back empty. */
static int read_scalar(struct reader *reader, const yaml_node_t *node, char **value,
                       struct dt_err *err)
{
    const char *text = yaml_text(node);
    if (node->type != YAML_SCALAR_NODE)
        return dt_fail(err, DT_EUSAGE, "if that is meant as text, " QUOTE_IT,
                       "expected a single value, not a %s",
                       node->type == YAML_SEQUENCE_NODE ? "list" : "mapping");
    if (strlen(text) != node->data.scalar.length)
        return dt_fail(err, DT_EUSAGE, NULL, "a NUL character is not allowed");
    if (yaml_is_null(node) || (yaml_is_block(node) && !*text))
        return dt_fail(err, DT_EUSAGE, *text ? "if that is meant as text, " QUOTE_IT : NULL,
                       "the value is %s", *text ? "null" : "missing");
    if (yaml_has_curly_quote(node))
        return dt_fail(err, DT_EUSAGE, "use straight quotes, around the curly ones to keep them",
                       "curly quotes do not quote anything");
    *value = pool_string(reader->pool, text);
    return 0;
}

static int resolve_path(struct reader *reader, char **path, struct dt_err *err)
{
    const char *in_home = text_equal(*path, "~") ? "" : text_after(*path, "~/");
    const char *home = env_own("HOME");
    if (in_home && !home)
        return dt_fail(err, DT_EUSAGE, NULL, "the path starts with ~, but HOME is not set");
    if (in_home)
        *path = path_join(reader->pool, home, in_home);
    else if (**path != '/' && !text_equal(reader->folder, "."))
        *path = path_join(reader->pool, reader->folder, *path);
    return 0;
}

static int add_switch(struct reader *reader, const struct option_spec *spec, const char *value,
                      struct dt_err *err)
{
    if (is_one_of(value, (const char *[]){"true", "yes", "on", NULL}))
        strings_add(reader->pool, &reader->file.flags,
                    pool_printf(reader->pool, "--%s", spec->name));
    else if (!is_one_of(value, (const char *[]){"false", "no", "off", NULL}))
        return dt_fail(err, DT_EUSAGE, NULL, "takes true or false, not '%s'",
                       shown(reader->pool, value));
    return 0;
}

static int add_flag(struct reader *reader, const struct option_spec *spec, const char *value,
                    struct dt_err *err)
{
    /* It is tried now, while the error can name its line. */
    union {
        struct strings list;
        struct count_range range;
        const char *text;
        int64_t count;
        double decimal;
    } field = {0};
    AUTO(pool_free) struct pool scratch = {0};
    if (option_store(&scratch, spec, value, &field, err) < 0)
        return -1;
    strings_add(reader->pool, &reader->file.flags,
                pool_printf(reader->pool, "--%s=%s", spec->name, value));
    return 0;
}

static int check_version(const char *value, struct dt_err *err)
{
    int64_t version;
    if (!parse_count(value, &version) || version < KNOWN_VERSION)
        return dt_fail(err, DT_EUSAGE, NULL, "takes %d, not '%s'", KNOWN_VERSION, value);
    if (version > KNOWN_VERSION)
        return dt_fail(err, DT_EUSAGE, "upgrade dtrain", "this dtrain reads version %d, not %s",
                       KNOWN_VERSION, value);
    return 0;
}

static bool is_variable_name(const char *text)
{
    return *text && !text[env_name_length(text)];
}

static int add_value(struct reader *reader, const struct option_spec *spec, char *value,
                     struct dt_err *err)
{
    const char *name = spec->name;
    if (text_equal(name, "args")) {
        strings_add(reader->pool, &reader->file.args, value);
        return 0;
    }
    if (!value[strspn(value, " \t\n")] && !text_equal(name, "setup"))
        return dt_fail(err, DT_EUSAGE, NULL, "the value is empty");
    if (text_equal(name, "query") || text_equal(name, "hosts")) {
        strings_add(reader->pool, &reader->file.names, value);
        return 0;
    }
    if (text_equal(name, "version"))
        return check_version(value, err);
    /* Neither error shows the value, which may be a secret. */
    if (text_equal(name, "env") &&
        (!env_name_length(value) || value[env_name_length(value)] != '='))
        return dt_fail(err, DT_EUSAGE, NULL, "expected NAME=value, or a mapping of NAME: value");
    if (text_equal(name, "secret") && !is_variable_name(value))
        return dt_fail(err, DT_EUSAGE, NULL, "takes a variable's name, and never its value");
    bool is_path =
        has_trait(name, IS_PATH) || (has_trait(name, IS_PATH_OR_URL) && !strstr(value, "://"));
    if (is_path && resolve_path(reader, &value, err) < 0)
        return -1;
    return spec->kind == OPTION_SWITCH ? add_switch(reader, spec, value, err)
                                       : add_flag(reader, spec, value, err);
}

static int read_one(struct reader *reader, const struct option_spec *spec, const yaml_node_t *node,
                    struct dt_err *err)
{
    char *value;
    if (read_scalar(reader, node, &value, err) < 0)
        return -1;
    if (yaml_is_block(node) && text_ends_with(value, "\n")) /* no part of a path or a number */
        value[strlen(value) - 1] = '\0';
    return add_value(reader, spec, value, err);
}

static int read_list(struct reader *reader, const struct option_spec *spec, const yaml_node_t *list,
                     struct dt_err *err)
{
    const yaml_node_item_t *item = list->data.sequence.items.start;
    if (item == list->data.sequence.items.top)
        return dt_fail(err, DT_EUSAGE, "leave the key out", "the list is empty");
    for (; item < list->data.sequence.items.top; item++) {
        const yaml_node_t *node = visit(reader, *item);
        if (!yaml_is_block(node) && has_several_lines(node) && strstr(yaml_text(node), " - "))
            return dt_fail(err, DT_EUSAGE, "indent every '-' alike",
                           "this item runs on into the next");
        if (read_one(reader, spec, node, err) < 0)
            return -1;
    }
    return 0;
}

struct variable {
    const char *name;
    size_t line;
};

static int compare_variables(const void *left, const void *right)
{
    const struct variable *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

static int read_variables(struct reader *reader, const struct option_spec *spec,
                          const yaml_node_t *mapping, struct dt_err *err)
{
    const yaml_node_pair_t *pairs = mapping->data.mapping.pairs.start;
    size_t count = (size_t)(mapping->data.mapping.pairs.top - pairs);
    if (count == 0)
        return dt_fail(err, DT_EUSAGE, "leave the key out", "the mapping is empty");
    struct variable *variables = POOL_NEW(reader->pool, struct variable, count);
    for (size_t i = 0; i < count; i++) {
        char *name, *value;
        if (read_scalar(reader, visit(reader, pairs[i].key), &name, err) < 0)
            return -1;
        if (!is_variable_name(name))
            return dt_fail(err, DT_EUSAGE, NULL,
                           "expected NAME: value, with only letters, digits and '_' in the name");
        variables[i] = (struct variable){name, reader->line};
        if (read_scalar(reader, visit(reader, pairs[i].value), &value, err) < 0)
            return dt_wrap(err, "%s", shown(reader->pool, name));
        if (add_flag(reader, spec, pool_printf(reader->pool, "%s=%s", name, value), err) < 0)
            return -1;
    }
    qsort(variables, count, sizeof *variables, compare_variables);
    for (size_t i = 1; i < count; i++) {
        reader->line = variables[i].line;
        if (text_equal(variables[i].name, variables[i - 1].name))
            return dt_fail(err, DT_EUSAGE, NULL, "%s is given twice",
                           shown(reader->pool, variables[i].name));
    }
    return 0;
}

/* `lr: [1e-3, 3e-4]` is --grid lr=1e-3,3e-4. */
static int read_axis(struct reader *reader, const struct option_spec *spec,
                     const yaml_node_pair_t *pair, struct dt_err *err)
{
    AUTO(buf_free) struct buf flag = {0};
    char *name, *value;
    if (read_scalar(reader, visit(reader, pair->key), &name, err) < 0)
        return -1;
    const yaml_node_t *node = visit(reader, pair->value);
    bool is_list = node->type == YAML_SEQUENCE_NODE;
    const yaml_node_item_t *items = is_list ? node->data.sequence.items.start : &pair->value;
    size_t count = is_list ? (size_t)(node->data.sequence.items.top - items) : 1;
    buf_printf(&flag, "%s=", name);
    for (size_t i = 0; i < count; i++) {
        if (read_scalar(reader, visit(reader, items[i]), &value, err) < 0)
            return dt_wrap(err, "%s", shown(reader->pool, name));
        buf_add(&flag, ",", i > 0);
        for (; *value; value++) {
            buf_add(&flag, "\\", is_list && *value == ',');
            buf_add(&flag, value, 1);
        }
    }
    return add_flag(reader, spec, buf_text(&flag), err);
}

static int read_grid(struct reader *reader, const struct option_spec *spec,
                     const yaml_node_t *mapping, struct dt_err *err)
{
    const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
    for (; pair < mapping->data.mapping.pairs.top; pair++)
        if (read_axis(reader, spec, pair, err) < 0)
            return -1;
    return 0;
}

/* `provider: [vast, runpod]` is --provider vast,runpod. */
static int read_providers(struct reader *reader, const struct option_spec *spec,
                          const yaml_node_t *list, struct dt_err *err)
{
    struct strings names = {0};
    const yaml_node_item_t *item = list->data.sequence.items.start;
    for (char *name; item < list->data.sequence.items.top; item++) {
        if (read_scalar(reader, visit(reader, *item), &name, err) < 0)
            return -1;
        strings_add(reader->pool, &names, name);
    }
    return add_value(reader, spec, strings_join(reader->pool, &names, ","), err);
}

static int read_command_line(struct reader *reader, const yaml_node_t *node, struct dt_err *err)
{
    char *line;
    if (read_scalar(reader, node, &line, err) < 0)
        return -1;
    /* YAML has made a space of the line end, which the backslash would glue to the next word. */
    if (!yaml_has_style(node, YAML_LITERAL_SCALAR_STYLE) && strstr(line, " \\ ") &&
        node->end_mark.line > node->start_mark.line)
        return dt_fail(err, DT_EUSAGE, "remove them, as the lines are joined anyway",
                       "backslashes continue a line only after 'args: |'");
    if (text_split_words(reader->pool, line, &reader->file.args, err) < 0)
        return -1;
    return reader->file.args.count ? 0 : dt_fail(err, DT_EUSAGE, NULL, "the value is empty");
}

static int read_value(struct reader *reader, const struct option_spec *spec,
                      const yaml_node_t *node, struct dt_err *err)
{
    bool takes_list = option_is_list(spec->kind);
    if (takes_list && node->type == YAML_SEQUENCE_NODE)
        return read_list(reader, spec, node, err);
    if (text_equal(spec->name, "provider") && node->type == YAML_SEQUENCE_NODE)
        return read_providers(reader, spec, node, err);
    if (text_equal(spec->name, "env") && node->type == YAML_MAPPING_NODE)
        return read_variables(reader, spec, node, err);
    if (text_equal(spec->name, "grid") && node->type == YAML_MAPPING_NODE)
        return read_grid(reader, spec, node, err);
    if (takes_list && node->type == YAML_MAPPING_NODE)
        return dt_fail(err, DT_EUSAGE, NULL, "expected a value or a list, not a mapping");
    if (text_equal(spec->name, "args"))
        return read_command_line(reader, node, err);
    if (takes_list && has_several_lines(node)) /* they would become one value */
        return dt_fail(err, DT_EUSAGE, "start each line with '- '", "several lines are not a list");
    return read_one(reader, spec, node, err);
}

static const struct option_spec *find_in(const struct option_spec *table, const char *name,
                                         struct nearest *nearest)
{
    for (; table->name; table++) {
        if (text_equal(table->name, name) || (*name && !name[1] && table->letter == *name))
            return table;
        if (!is_refused(table->name))
            nearest_offer(nearest, table->name);
    }
    return NULL;
}

static const struct option_spec *find_key(struct reader *reader, const char *key,
                                          struct dt_err *err)
{
    char *name = pool_string(reader->pool, shown(reader->pool, key));
    for (char *underscore; (underscore = strchr(name, '_'));)
        *underscore = '-';
    char *loosely = pool_string(reader->pool, name + strspn(name, "-"));
    for (char *at = loosely; *at; at++)
        *at = (char)tolower((unsigned char)*at);

    struct nearest nearest = {.typed = loosely};
    const struct option_spec *spec = find_in(own_keys, name, &nearest);
    for (size_t i = 0; !spec && reader->tables[i]; i++)
        spec = find_in(reader->tables[i], name, &nearest);
    const char *known = spec ? spec->name : name;
    if (is_refused(known))
        dt_err_set(err, DT_EUSAGE, NULL, "--%s belongs on the command line, not in a file", known);
    else if (!spec)
        dt_err_set(err, DT_EUSAGE, nearest.best, "unknown key");
    else if (strings_contain(&reader->seen, known))
        dt_err_set(err, DT_EUSAGE, NULL, "%s is given twice", known);
    else
        return spec;
    return NULL;
}

static int read_setting(struct reader *reader, const yaml_node_pair_t *pair, struct dt_err *err)
{
    char *key;
    if (read_scalar(reader, visit(reader, pair->key), &key, err) < 0)
        return dt_wrap(err, "line %zu: in a key", reader->line);
    const struct option_spec *spec = find_key(reader, key, err);
    if (!spec || read_value(reader, spec, visit(reader, pair->value), err) < 0)
        return dt_wrap(err, "line %zu: %s", reader->line, shown(reader->pool, key));
    strings_add(reader->pool, &reader->seen, spec->name);
    return 0;
}

static int read_settings(struct reader *reader, struct dt_err *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(reader->document);
    if (!root || yaml_is_null(root))
        return 0;
    if (root->type != YAML_MAPPING_NODE)
        return dt_fail(err, DT_EUSAGE, KEY_AND_VALUE, "line %zu: expected a mapping of settings",
                       root->start_mark.line + 1);
    /* The version goes first, as it explains a newer file's unknown keys. */
    for (int pass = 0; pass < 2; pass++) {
        const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
        for (; pair < root->data.mapping.pairs.top; pair++) {
            bool is_version = text_equal(yaml_text(visit(reader, pair->key)), "version");
            if (is_version == (pass == 0) && read_setting(reader, pair, err) < 0)
                return -1;
        }
    }
    return 0;
}

int job_file_read(struct pool *pool, const char *path, const struct option_spec *const *tables,
                  struct job_file *file, struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    if (yaml_file_load(path, (struct yaml_rules){.depth_limit = DEPTH_LIMIT}, &document, err) < 0)
        return -1;
    struct reader reader = {
        .pool = pool, .tables = tables, .folder = path_parent(pool, path), .document = &document};
    if (read_settings(&reader, err) < 0)
        return dt_wrap(err, "%s", path);
    *file = reader.file;
    return 0;
}
