/* Flags as --help and the manual show them. */
#include "common/options.h"

#include <ctype.h>

static const char *describe(struct pool *pool, const struct option_spec *spec)
{
    if (!spec->fallback)
        return spec->help;
    return pool_printf(pool, "%s%sdefault: %s", spec->help, *spec->help ? "; " : "",
                       spec->fallback);
}

void options_print(FILE *out, const struct option_spec *const *tables)
{
    AUTO(pool_free) struct pool pool = {0};
    for (; *tables; tables++) {
        for (const struct option_spec *spec = *tables; spec->name; spec++) {
            const char *letter = spec->letter ? pool_printf(&pool, "-%c, ", spec->letter) : "";
            const char *flag = pool_printf(&pool, "%s--%s %s", letter, spec->name,
                                           spec->value_name ? spec->value_name : "");
            fprintf(out, "  %-27s %s\n", flag, describe(&pool, spec));
        }
    }
}

/* mdoc wants each sentence on a line of its own, and no line that looks like a macro. */
void manual_print_text(FILE *out, const char *text)
{
    fputs("\\&", out);
    for (const char *at = text; *at; at++) {
        bool ends_sentence = *at == ' ' && at > text && at[-1] == '.' && isupper((uint8_t)at[1]);
        if (ends_sentence || *at == '\n')
            fputs("\n\\&", out);
        else if (*at == '\\')
            fputs("\\e", out);
        else
            fputc(*at, out);
    }
    fputc('\n', out);
}

void options_print_manual(FILE *out, const struct option_spec *const *tables)
{
    AUTO(pool_free) struct pool pool = {0};
    bool has_begun = false;
    for (; *tables; tables++) {
        for (const struct option_spec *spec = *tables; spec->name; spec++) {
            fputs(has_begun ? ".It " : ".Bl -tag -width Ds\n.It ", out);
            has_begun = true;
            if (spec->letter)
                fprintf(out, "Fl %c , ", spec->letter);
            fprintf(out, "Fl -%s", spec->name);
            if (spec->value_name)
                fprintf(out, " Ar \\&%s", spec->value_name);
            fputc('\n', out);
            manual_print_text(out, pool_printf(&pool, "%s.", describe(&pool, spec)));
            if (spec->details)
                manual_print_text(out, spec->details);
        }
    }
    if (has_begun)
        fputs(".El\n", out);
}
