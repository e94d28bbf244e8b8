/* Between the two halves of the reader of Ray cluster files. */
#pragma once

#include "coordinator/base/yaml_reader.h"
#include "coordinator/providers/aws/ray_file.h"

#define NOTE(reader, file, ...)                                                                    \
    strings_add((reader)->pool, &(file)->notes, pool_printf((reader)->pool, __VA_ARGS__))

struct node_type {
    const char *name;
    const yaml_node_t *node, *config; /* old files have only the latter */
    int64_t least;
};

/* Fills in the file's commands and resources. `worker` is NULL if every node is as the head. */
void ray_commands_read(struct yaml_reader *reader, const yaml_node_t *root,
                       const struct node_type *head, const struct node_type *worker,
                       struct ray_file *file);
