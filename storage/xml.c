#include "storage/xml.h"

#include <ctype.h>
#include <expat.h>
#include <string.h>

enum {
    DEPTH_LIMIT = 32,
    ELEMENT_LIMIT = 200000
};

struct builder {
    struct pool *pool;
    XML_Parser parser;
    struct xml *open;
    struct buf text;
    size_t depth, count;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    struct builder *builder = context;
    struct xml *element = POOL_NEW(builder->pool, struct xml, 1), *parent = builder->open;
    *element = (struct xml){pool_string(builder->pool, name), "", .parent = parent};
    *(parent->last ? &parent->last->next : &parent->first) = element;
    builder->open = parent->last = element;
    builder->text.len = 0;
    if (++builder->depth > DEPTH_LIMIT || ++builder->count > ELEMENT_LIMIT)
        XML_StopParser(builder->parser, XML_FALSE);
}

static void on_end(void *context, const char *name)
{
    (void)name;
    struct builder *builder = context;
    if (!builder->open->first)
        builder->open->text = pool_string(builder->pool, buf_text(&builder->text));
    builder->open = builder->open->parent;
    builder->depth--;
}

static void on_text(void *context, const char *text, int length)
{
    buf_add(&((struct builder *)context)->text, text, (size_t)length);
}

static void on_doctype(void *context, const char *name, const char *system, const char *public_id,
                       int has_subset)
{
    (void)name, (void)system, (void)public_id, (void)has_subset;
    XML_StopParser(((struct builder *)context)->parser, XML_FALSE);
}

const struct xml *xml_parse(struct pool *pool, const struct buf *text)
{
    struct builder builder = {pool, XML_ParserCreate(NULL), .open = POOL_NEW(pool, struct xml, 1)};
    const struct xml *document = builder.open;
    size_t start = 0; /* S3 sends blanks while it works */
    while (start < text->len && isspace((unsigned char)text->data[start]))
        start++;
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);
    bool is_sound =
        start < text->len && XML_Parse(builder.parser, text->data + start, (int)(text->len - start),
                                       XML_TRUE) == XML_STATUS_OK;
    XML_ParserFree(builder.parser);
    buf_free(&builder.text);
    return is_sound ? document->first : NULL;
}

const struct xml *xml_find(const struct xml *parent, const char *path)
{
    size_t length = strcspn(path, "/");
    for (const struct xml *child = parent ? parent->first : NULL; child; child = child->next)
        if (strncmp(child->name, path, length) == 0 && !child->name[length])
            return path[length] ? xml_find(child, path + length + 1) : child;
    return NULL;
}

const char *xml_text(const struct xml *parent, const char *path)
{
    const struct xml *found = xml_find(parent, path);
    return found ? found->text : "";
}

const struct xml *xml_first(const struct xml *parent, const char *path)
{
    const struct xml *found = xml_find(parent, path);
    return found ? found->first : NULL;
}
