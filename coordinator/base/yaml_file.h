/* YAML as people save it, of up to 256 KiB. Nothing resolves YAML's types, so 2:4, NO and 007 stay
 * text. Tags other than !!str are refused, and so is a no-break space that stands for a plain one.
 */
#pragma once

#include <yaml.h>

#include "common/buf.h"
#include "common/err.h"

#define QUOTE_IT "put the whole value in quotes"
#define KEY_AND_VALUE "write each setting as 'key: value', with a space after the colon"

struct yaml_rules {
    int depth_limit;
    bool allows_aliases;
};

/* Every failure is DT_EUSAGE, and names the file. */
int yaml_file_load(const char *path, struct yaml_rules rules, yaml_document_t *document,
                   struct dt_err *err);
/* Also appends the file to `text`, as UTF-8 with "\n" line ends. */
int yaml_file_load_with_text(const char *path, struct yaml_rules rules, yaml_document_t *document,
                             struct buf *text, struct dt_err *err);

const char *yaml_text(const yaml_node_t *node); /* "" unless it is a scalar */
bool yaml_has_style(const yaml_node_t *node, yaml_scalar_style_t style);
bool yaml_is_block(const yaml_node_t *node);
bool yaml_is_null(const yaml_node_t *node);
/* One that was meant as a quote, in a value that has no real ones. */
bool yaml_has_curly_quote(const yaml_node_t *node);
