/* The file is parsed twice: as events, to refuse what would be slow or unsafe to load, and then as
 * a tree. libyaml is given its bytes, and takes UTF-8 and UTF-16. */
#include "coordinator/base/yaml_file.h"

#include <iconv.h>
#include <string.h>
#include <strings.h>

#include "common/files.h"
#include "common/text.h"

#define FILE_LIMIT (256 * KIB)
#define PLAIN_SPACE "type a plain space there, or put a value that needs it in quotes"

enum {
    ALIAS_LIMIT = 256 /* a reader copies the value for each */
};

/* libyaml keeps its own decoding to itself. This stops at anything that it would refuse. */
static bool add_as_utf8(const struct buf *bytes, yaml_encoding_t encoding, struct buf *out)
{
    AUTO(buf_free) struct buf converted = {0};
    iconv_t converter = iconv_open("UTF-8", encoding == YAML_UTF8_ENCODING ? "UTF-8" : "UTF-16");
    size_t left = bytes->len, room = 2 * bytes->len;
    char *from = bytes->data, *start = buf_reserve(&converted, room), *to = start;
    if ((intptr_t)converter == -1)
        return false;
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    text_add_plain_lines(out, start, (size_t)(to - start));
    return left == 0;
}

static size_t line_at(const struct buf *bytes, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < MIN(offset, bytes->len); i++)
        line += bytes->data[i] == '\n';
    return line;
}

static const char *line_text(const char *text, size_t line)
{
    for (; line > 1 && *text; text++)
        line -= *text == '\n';
    return text;
}

/* To YAML it is a letter. Pasted text has it as indentation, and after a dash or a key's colon. */
static bool starts_with_false_space(const char *text)
{
    text += strspn(text, " -");
    return text_after(text, NO_BREAK_SPACE) ||
           text_after(text + strcspn(text, ": \n"), ":" NO_BREAK_SPACE);
}

static int fail_false_space(size_t line, struct dt_err *err)
{
    return dt_fail(err, DT_EUSAGE, PLAIN_SPACE,
                   "line %zu: a no-break space (U+00A0) is not a space to YAML", line);
}

static int fail_syntax(const yaml_parser_t *parser, const struct buf *bytes, struct dt_err *err)
{
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return dt_fail(err, DT_EUSAGE, "save it as plain UTF-8 text", "line %zu: %s",
                       line_at(bytes, parser->problem_offset), problem);
    AUTO(buf_free) struct buf text = {0};
    add_as_utf8(bytes, parser->encoding, &text);
    size_t line = parser->problem_mark.line + 1, start = parser->context_mark.line + 1;
    const char *context = parser->context ? parser->context : "";
    const char *culprit = line_text(buf_text(&text), line);
    if (*context && starts_with_false_space(line_text(text.data, start)))
        return fail_false_space(start, err);
    if (starts_with_false_space(culprit))
        return fail_false_space(line, err);
    if (text_after(culprit, "```"))
        return dt_fail(err, DT_EUSAGE, "remove the lines that start with ```",
                       "line %zu: a Markdown code fence is not YAML", line);
    if (culprit[strspn(culprit, " -")] == '\t')
        return dt_fail(err, DT_EUSAGE, "indent with spaces",
                       "line %zu: YAML does not allow a tab here", line);
    if (strstr(context, "simple key"))
        return dt_fail(err, DT_EUSAGE, KEY_AND_VALUE, "line %zu: %s", start, problem);
    if (strstr(problem, "escape") || strstr(problem, "hexdecimal"))
        return dt_fail(err, DT_EUSAGE, "in single quotes, a backslash is itself", "line %zu: %s",
                       line, problem);
    if (strstr(context, "quoted scalar"))
        return dt_fail(err, DT_EUSAGE, NULL, "line %zu: a quote is never closed", start);
    const char *hint = "check the indentation and the space after each key's colon, and quote a "
                       "value that holds ': ' or starts with punctuation";
    if (*context && start != line)
        return dt_fail(err, DT_EUSAGE, hint, "line %zu: %s, %s from line %zu", line, problem,
                       context, start);
    return dt_fail(err, DT_EUSAGE, hint, "line %zu: %s", line, problem);
}

/* These would silently take the first word off a value. */
static int check_properties(struct yaml_rules rules, const yaml_char_t *anchor,
                            const yaml_char_t *tag, struct dt_err *err)
{
    if (anchor && !rules.allows_aliases)
        return dt_fail(err, DT_EUSAGE, "write the value out; quote one that starts with & or *",
                       "anchors (&name) and aliases (*name) are not supported");
    if (tag && !text_equal((const char *)tag, YAML_STR_TAG))
        return dt_fail(err, DT_EUSAGE, QUOTE_IT, "tags (!name) are not supported");
    return 0;
}

static int check_event(const yaml_event_t *event, struct yaml_rules rules, int *depth,
                       int *documents, struct dt_err *err)
{
    *depth += event->type == YAML_SEQUENCE_START_EVENT || event->type == YAML_MAPPING_START_EVENT;
    *depth -= event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT;
    *documents += event->type == YAML_DOCUMENT_START_EVENT;
    if (*depth > rules.depth_limit)
        return dt_fail(err, DT_EUSAGE, NULL, "nested deeper than the limit of %d",
                       rules.depth_limit);
    if (*documents > 1)
        return dt_fail(err, DT_EUSAGE, "remove the '---', or keep one job in each file",
                       "a second document starts here");
    switch (event->type) {
    case YAML_ALIAS_EVENT:
        return check_properties(rules, event->data.alias.anchor, NULL, err);
    case YAML_SCALAR_EVENT:
        return check_properties(rules, event->data.scalar.anchor, event->data.scalar.tag, err);
    case YAML_SEQUENCE_START_EVENT:
        return check_properties(rules, event->data.sequence_start.anchor,
                                event->data.sequence_start.tag, err);
    case YAML_MAPPING_START_EVENT:
        return check_properties(rules, event->data.mapping_start.anchor,
                                event->data.mapping_start.tag, err);
    default:
        return 0;
    }
}

/* Within a value it is kept. At either end of one without quotes it was meant as a space, and so it
 * was where it makes one word of a line's key and value. */
static int check_spaces(const yaml_event_t *event, bool follows_key, struct dt_err *err)
{
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return 0;
    const char *text = (const char *)event->data.scalar.value;
    if (follows_key ? text_after(text, NO_BREAK_SPACE) != NULL : starts_with_false_space(text))
        return fail_false_space(event->start_mark.line + 1, err);
    return text_ends_with(text, NO_BREAK_SPACE) ? fail_false_space(event->end_mark.line + 1, err)
                                                : 0;
}

static int start_parser(yaml_parser_t *parser, const struct buf *bytes, struct dt_err *err)
{
    if (!yaml_parser_initialize(parser))
        return dt_fail(err, DT_EUSAGE, NULL, "out of memory");
    yaml_parser_set_input_string(parser, (const unsigned char *)bytes->data, bytes->len);
    return 0;
}

static int check_events(const struct buf *bytes, struct yaml_rules rules, struct dt_err *err)
{
    AUTO(yaml_parser_delete) yaml_parser_t parser = {0};
    if (start_parser(&parser, bytes, err) < 0)
        return -1;
    size_t last_scalars_line = 0;
    for (int depth = 0, documents = 0, aliases = 0;;) {
        AUTO(yaml_event_delete) yaml_event_t event = {0};
        if (!yaml_parser_parse(&parser, &event))
            return fail_syntax(&parser, bytes, err);
        if (event.type == YAML_STREAM_END_EVENT)
            return 0;
        size_t line = event.start_mark.line + 1;
        if (check_event(&event, rules, &depth, &documents, err) < 0)
            return dt_wrap(err, "line %zu", line);
        if (check_spaces(&event, line == last_scalars_line, err) < 0)
            return -1;
        if (event.type == YAML_ALIAS_EVENT && ++aliases > ALIAS_LIMIT)
            return dt_fail(err, DT_EUSAGE, NULL, "line %zu: there are more than %d aliases", line,
                           ALIAS_LIMIT);
        if (event.type == YAML_SCALAR_EVENT)
            last_scalars_line = line;
    }
}

const char *yaml_text(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

bool yaml_has_style(const yaml_node_t *node, yaml_scalar_style_t style)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == style;
}

bool yaml_is_block(const yaml_node_t *node)
{
    return yaml_has_style(node, YAML_LITERAL_SCALAR_STYLE) ||
           yaml_has_style(node, YAML_FOLDED_SCALAR_STYLE);
}

bool yaml_is_null(const yaml_node_t *node)
{
    return yaml_has_style(node, YAML_PLAIN_SCALAR_STYLE) &&
           (!*yaml_text(node) || text_equal(yaml_text(node), "~") ||
            !strcasecmp(yaml_text(node), "null"));
}

/* One that opens a word was meant as a quote, unless a straight one has come before it. */
bool yaml_has_curly_quote(const yaml_node_t *node)
{
    const char *text =
        yaml_has_style(node, YAML_PLAIN_SCALAR_STYLE) || yaml_is_block(node) ? yaml_text(node) : "";
    static const char *const quotes[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u201e"};
    for (const char *at = text; *at && *at != '"' && *at != '\''; at++)
        for (size_t i = 0; i < COUNT_OF(quotes); i++)
            if (text_after(at, quotes[i]) && (at == text || strchr(" \t\n=", at[-1])))
                return true;
    return false;
}

static int load(const struct buf *bytes, struct yaml_rules rules, yaml_document_t *document,
                struct buf *text, struct dt_err *err)
{
    AUTO(yaml_parser_delete) yaml_parser_t parser = {0};
    if (check_events(bytes, rules, err) < 0 || start_parser(&parser, bytes, err) < 0)
        return -1;
    if (!yaml_parser_load(&parser, document))
        return fail_syntax(&parser, bytes, err);
    if (text && !add_as_utf8(bytes, parser.encoding, text))
        return dt_fail(err, DT_EUSAGE, "save it as UTF-8", "this system cannot convert it");
    return 0;
}

int yaml_file_load_with_text(const char *path, struct yaml_rules rules, yaml_document_t *document,
                             struct buf *text, struct dt_err *err)
{
    AUTO(buf_free) struct buf bytes = {0};
    if (file_read(path, FILE_LIMIT, &bytes, err) < 0) {
        err->code = DT_EUSAGE;
        return -1;
    }
    buf_text(&bytes); /* libyaml takes no NULL for an empty file */
    return load(&bytes, rules, document, text, err) < 0 ? dt_wrap(err, "%s", path) : 0;
}

int yaml_file_load(const char *path, struct yaml_rules rules, yaml_document_t *document,
                   struct dt_err *err)
{
    return yaml_file_load_with_text(path, rules, document, NULL, err);
}
