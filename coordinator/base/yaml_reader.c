#include "coordinator/base/yaml_reader.h"

#include <string.h>
#include <strings.h>

#include "common/text.h"

enum {
    MERGE_LIMIT = 64 /* mappings looked into for one key */
};

void yaml_complain(struct yaml_reader *reader, const yaml_node_t *node, const char *path,
                   const char *what)
{
    if (!reader->has_failed && node)
        dt_err_set(reader->err, DT_EUSAGE, NULL, "line %zu: %s %s", node->start_mark.line + 1, path,
                   what);
    else if (!reader->has_failed)
        dt_err_set(reader->err, DT_EUSAGE, NULL, "%s %s", path, what);
    reader->has_failed = true;
}

const yaml_node_t *yaml_child(struct yaml_reader *reader, const yaml_node_t *mapping,
                              const char *key)
{
    const yaml_node_t *found = NULL, *merged = NULL;
    if (!mapping || reader->has_failed || yaml_is_null(mapping))
        return NULL;
    if (mapping->type != YAML_MAPPING_NODE) {
        yaml_complain(reader, mapping, "expected a mapping here, with a key such as", key);
        return NULL;
    }
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(reader->document, pair->key);
        if (text_equal(yaml_text(name), "<<"))
            merged = yaml_document_get_node(reader->document, pair->value);
        if (strcasecmp(yaml_text(name), key) != 0)
            continue;
        if (found)
            yaml_complain(reader, name, key, "is given twice");
        found = yaml_document_get_node(reader->document, pair->value);
    }
    if (!found && merged && ++reader->merges > MERGE_LIMIT)
        yaml_complain(reader, merged, "<<", "goes round in a circle");
    return found || !merged ? found : yaml_child(reader, merged, key);
}

const yaml_node_t *yaml_find(struct yaml_reader *reader, const yaml_node_t *node, const char *path)
{
    char *rest = pool_string(reader->pool, path);
    for (const char *key; (key = text_split(&rest, '.'));) {
        reader->merges = 0;
        node = yaml_child(reader, node, key);
    }
    return node && !yaml_is_null(node) && !reader->has_failed ? node : NULL;
}

const char *yaml_scalar(struct yaml_reader *reader, const yaml_node_t *node, const char *path)
{
    if (node &&
        (node->type != YAML_SCALAR_NODE || strlen(yaml_text(node)) != node->data.scalar.length))
        yaml_complain(reader, node, path, "must be a single value");
    else if (node && yaml_has_curly_quote(node))
        yaml_complain(reader, node, path, "has curly quotes, which do not quote anything");
    return node && !reader->has_failed ? pool_string(reader->pool, yaml_text(node)) : NULL;
}

const char *yaml_optional(struct yaml_reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = yaml_scalar(reader, yaml_find(reader, from, path), path);
    return value ? text_trim((char *)value) : "";
}

const char *yaml_required(struct yaml_reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = yaml_optional(reader, from, path);
    if (!*value)
        yaml_complain(reader, NULL, path, "is missing");
    return value;
}

size_t yaml_count(struct yaml_reader *reader, const yaml_node_t *list, const char *path)
{
    if (list && list->type != YAML_SEQUENCE_NODE)
        yaml_complain(reader, list, path, "must be a list");
    return list && !reader->has_failed
               ? (size_t)(list->data.sequence.items.top - list->data.sequence.items.start)
               : 0;
}

const yaml_node_t *yaml_item(const struct yaml_reader *reader, const yaml_node_t *list,
                             size_t index)
{
    return yaml_document_get_node(reader->document, list->data.sequence.items.start[index]);
}
