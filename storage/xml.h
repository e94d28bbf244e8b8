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
/* A path is a child's name, or names such as "placement/tenancy". `parent` may be NULL. */
const struct xml *xml_find(const struct xml *parent, const char *path);  /* or NULL */
const char *xml_text(const struct xml *parent, const char *path);        /* or "" */
const struct xml *xml_first(const struct xml *parent, const char *path); /* its first child */

#define XML_EACH(child, parent, path)                                                              \
    for (const struct xml *(child) = xml_first(parent, path); child; (child) = (child)->next)
