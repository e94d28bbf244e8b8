/* XML replies as trees. Attributes are dropped, and nesting is limited to 32. */
#pragma once

#include "common/buf.h"
#include "common/pool.h"

struct xml {
    const char *name, *text;
    struct xml *parent, *first, *last, *next;
};

/* NULL if it is malformed, or has a DTD. */
const struct xml *xml_parse(struct pool *pool, const struct buf *text);
const char *xml_text(const struct xml *parent, const char *name); /* of a child, or "" */
