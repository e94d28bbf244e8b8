/* What a train.yaml says, and dtrain does not act on. */
#pragma once

#include "coordinator/base/yaml_reader.h"
#include "coordinator/opctl/train_file.h"

/* Adds a line to `file->unread` for each such key, and each such variable of Oracle's images. */
void unread_find(struct yaml_reader *reader, const yaml_node_t *root, struct train_file *file);
