/* Looking things up in another tool's YAML file. Keys are in any case, and "<<" merges. */
#pragma once

#include "common/pool.h"
#include "coordinator/base/yaml_file.h"

/* After a failure every lookup finds nothing, so only the end need check. */
struct yaml_reader {
    struct pool *pool;
    yaml_document_t *document;
    struct dt_err *err;
    bool has_failed;
    size_t merges;
};

/* Fails with "line N: PATH WHAT", unless it has failed already. `node` may be NULL. */
void yaml_complain(struct yaml_reader *reader, const yaml_node_t *node, const char *path,
                   const char *what);
const yaml_node_t *yaml_child(struct yaml_reader *reader, const yaml_node_t *mapping,
                              const char *key);
/* By a path such as "spec.cluster". NULL if it is absent or null. */
const yaml_node_t *yaml_find(struct yaml_reader *reader, const yaml_node_t *node, const char *path);
/* NULL for no node. Here and in yaml_count(), `path` is for the complaint. */
const char *yaml_scalar(struct yaml_reader *reader, const yaml_node_t *node, const char *path);
/* Both give trimmed text, or "". */
const char *yaml_optional(struct yaml_reader *reader, const yaml_node_t *from, const char *path);
const char *yaml_required(struct yaml_reader *reader, const yaml_node_t *from, const char *path);
size_t yaml_count(struct yaml_reader *reader, const yaml_node_t *list, const char *path);
const yaml_node_t *yaml_item(const struct yaml_reader *reader, const yaml_node_t *list,
                             size_t index);
