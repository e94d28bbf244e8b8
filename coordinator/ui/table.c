#include "coordinator/ui/table.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/ui/say.h"

enum {
    GAP = 2,
    NARROWEST = 20,
    WIDEST = 60 /* for all but the last column */
};

struct table table_new(struct pool *pool, const char *headings)
{
    struct table table = {.pool = pool, .out = stdout};
    char *rest = pool_string(pool, headings);
    for (char *heading; (heading = text_split(&rest, '|')); table.columns++)
        strings_add(pool, &table.cells, heading);
    return table;
}

void table_add(struct table *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *cell = text_printable(table->pool, pool_vprintf(table->pool, format, args));
    va_end(args);
    for (char *tab; (tab = strchr(cell, '\t'));)
        *tab = ' ';
    if ((table->cells.count + 1) % table->columns)
        cell = text_shorten(table->pool, cell, WIDEST);
    strings_add(table->pool, &table->cells, cell);
}

void table_print(const struct table *table)
{
    size_t *widths = POOL_NEW(table->pool, size_t, table->columns), last = table->columns - 1;
    for (size_t i = 0; i < table->cells.count; i++)
        widths[i % table->columns] =
            MAX(widths[i % table->columns], text_width(table->cells.items[i]));
    size_t used = 0, screen = table->fit_last_column ? terminal_width(table->out) : 0;
    for (size_t column = 0; column < last; column++)
        used += widths[column] + GAP;
    size_t room = !screen ? SIZE_MAX : screen > used + NARROWEST ? screen - used : NARROWEST;

    for (size_t row = 0; row < table->cells.count; row += table->columns) {
        AUTO(buf_free) struct buf line = {0};
        char *const *cells = table->cells.items + row;
        for (size_t column = 0; column < last; column++)
            buf_printf(&line, "%s%*s", cells[column],
                       (int)(widths[column] + GAP - text_width(cells[column])), "");
        buf_add_text(&line, text_shorten(table->pool, cells[last], room));
        while (line.len && line.data[line.len - 1] == ' ')
            line.len--;
        bool bold = row == 0 && wants_colour(table->out);
        fprintf(table->out, "%s%s%s\n", bold ? "\033[1m" : "", buf_text(&line),
                bold ? "\033[m" : "");
    }
}

const char *figure(struct pool *pool, double value, int decimals, const char *unit)
{
    return isfinite(value) ? pool_printf(pool, "%.*f%s", decimals, value, unit) : "-";
}
