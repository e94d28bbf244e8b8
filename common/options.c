#include "common/options.h"

#include <string.h>

#include "common/text.h"

static bool looks_like_flag(const char *word)
{
    return word[0] == '-' && word[1];
}

/* In the first table that has any, it must be the only one. */
static const struct option_spec *find_abbreviated(const struct option_spec *const *tables,
                                                  const char *start)
{
    const struct option_spec *found = NULL;
    for (size_t count = 0; *tables && count == 0; tables++)
        for (const struct option_spec *spec = *tables; spec->name; spec++)
            if (text_after(spec->name, start))
                found = count++ ? NULL : spec;
    return found;
}

/* Also splits off a value given as --name=value or -n2. */
static const struct option_spec *find(struct pool *pool, const struct option_spec *const *tables,
                                      const char *word, bool may_be_abbreviated, const char **value,
                                      struct dt_err *err)
{
    bool is_long = word[1] == '-';
    size_t length = strcspn(word, "=");
    char *name = (char *)pool_copy(pool, word, length) + (is_long ? 2 : 1);
    for (char *underscore; (underscore = strchr(name, '_'));)
        *underscore = '-';

    const struct option_spec *abbreviated =
        is_long && may_be_abbreviated ? find_abbreviated(tables, name) : NULL;
    struct nearest nearest = {.typed = name};
    const struct option_spec *by_letter = NULL;
    for (; *tables; tables++) {
        for (const struct option_spec *spec = *tables; spec->name; spec++) {
            if (is_long && text_equal(spec->name, name)) {
                *value = word[length] ? word + length + 1 : NULL;
                return spec;
            }
            if (!is_long && spec->letter == word[1])
                by_letter = spec;
            nearest_offer(&nearest, spec->name);
        }
    }
    if (abbreviated) {
        *value = word[length] ? word + length + 1 : NULL;
        return abbreviated;
    }
    if (by_letter && (!word[2] || by_letter->kind != OPTION_SWITCH)) {
        *value = word[2] ? word + 2 + (word[2] == '=') : NULL;
        return by_letter;
    }
    dt_err_set(err, DT_EUSAGE, NULL, "unknown flag %.*s", (int)length, word);
    if (nearest.best)
        dt_err_hint(err, "--%s", nearest.best);
    return NULL;
}

/* Returns how many words of `argv` the flag used. */
static int take_flag(struct pool *pool, const struct option_spec *const *tables, char **argv,
                     void *fields, const struct operands *operands, struct dt_err *err)
{
    const char *value = NULL;
    const struct option_spec *spec =
        find(pool, tables, argv[0], operands->takes_abbreviations, &value, err);
    if (!spec)
        return -1;
    void *field = (char *)fields + spec->offset;
    int used = 1;
    if (spec->given_offset)
        *(bool *)((char *)fields + spec->given_offset) = true;
    if (!value && spec->kind == OPTION_SWITCH) {
        *(bool *)field = true;
        return used;
    }
    if (!value && (!(value = argv[used++]) || text_equal(value, "--")))
        return dt_fail(err, DT_EUSAGE, NULL, "--%s needs a value (%s)", spec->name,
                       spec->value_name);
    if (option_store(pool, spec, value, field, err) < 0) {
        const char *cause = pool_string(pool, err->msg);
        return dt_fail(err, DT_EUSAGE, NULL, "--%s %s", spec->name, cause);
    }
    while (spec->kind == OPTION_WORDS && argv[used] && !looks_like_flag(argv[used]))
        strings_add(pool, field, argv[used++]);
    return used;
}

void options_set_defaults(struct pool *pool, const struct option_spec *const *tables, void *fields)
{
    for (; *tables; tables++)
        for (const struct option_spec *spec = *tables; spec->name; spec++)
            if (spec->fallback) /* the tests hold each to be a value of its flag */
                option_store(pool, spec, spec->fallback, (char *)fields + spec->offset,
                             &(struct dt_err){0});
}

int options_parse(struct pool *pool, const struct option_spec *const *tables, char **argv,
                  void *fields, struct operands *operands, struct dt_err *err)
{
    while (*argv) {
        if (text_equal(*argv, "--")) {
            operands->has_break = true;
            argv++;
            break;
        }
        if (looks_like_flag(*argv)) {
            int used = take_flag(pool, tables, argv, fields, operands, err);
            if (used < 0)
                return -1;
            argv += used;
        } else if (operands->first_word_breaks) {
            break;
        } else {
            strings_add(pool, &operands->words, *argv++);
        }
    }
    while (*argv)
        strings_add(pool, &operands->after_break, *argv++);
    return 0;
}

struct option_spec *options_join(struct pool *pool, const struct option_spec *first,
                                 const struct option_spec *second)
{
    struct option_spec *joined = NULL;
    size_t count = 0;
    for (; first->name; first++)
        POOL_APPEND(pool, joined, count, *first);
    for (; second->name; second++)
        POOL_APPEND(pool, joined, count, *second);
    POOL_APPEND(pool, joined, count, (struct option_spec){0});
    return joined;
}
