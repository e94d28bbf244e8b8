/* Trials as CSV, as spreadsheets and people write it. */
#include "coordinator/sweep/trials_file.h"

#include <string.h>

#include "common/text.h"
#include "lib/job/trial.h"

#define SEPARATORS ",;\t|"
#define DIGITS "0123456789"

struct cell {
    const char *text;
    bool was_quoted;
};

struct reader {
    struct pool *pool;
    const char *at;
    size_t line, row_line; /* of `at`, and of the row that was read last */
    char separator;
    struct cell cells[PARAMETER_LIMIT + 1];
    size_t count; /* without empty cells at the row's end */
};

/* Pasted text brings no-break spaces. */
static size_t blank_length(const struct reader *reader, const char *at)
{
    if (text_after(at, NO_BREAK_SPACE))
        return strlen(NO_BREAK_SPACE);
    return (*at == ' ' || *at == '\t') && *at != reader->separator;
}

static void skip_blanks(struct reader *reader)
{
    for (size_t length; (length = blank_length(reader, reader->at));)
        reader->at += length;
}

static bool ends_cell(const struct reader *reader)
{
    return !*reader->at || *reader->at == '\n' || *reader->at == reader->separator;
}

static int read_quoted(struct reader *reader, struct buf *text, struct dt_err *err)
{
    for (reader->at++; *reader->at != '"' || reader->at[1] == '"'; reader->at++) {
        if (!*reader->at)
            return dt_fail(err, DT_EUSAGE, NULL, "a quote is never closed");
        reader->line += *reader->at == '\n';
        reader->at += *reader->at == '"';
        buf_add(text, reader->at, 1);
    }
    reader->at++;
    skip_blanks(reader);
    return ends_cell(reader) ? 0
                             : dt_fail(err, DT_EUSAGE, "two quotes for one inside a value",
                                       "there is text after a closing quote");
}

static int read_cell(struct reader *reader, struct cell *cell, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    skip_blanks(reader);
    cell->was_quoted = *reader->at == '"';
    if (cell->was_quoted && read_quoted(reader, &text, err) < 0)
        return -1;
    size_t kept = text.len;
    while (!ends_cell(reader)) {
        size_t blank = blank_length(reader, reader->at);
        buf_add(&text, reader->at, MAX(blank, 1));
        reader->at += MAX(blank, 1);
        kept = blank ? kept : text.len;
    }
    cell->text = pool_copy(reader->pool, buf_text(&text), kept);
    return 0;
}

/* Passes over rows with nothing in them. Leaves `count` 0 at the end of the text. */
static int read_row(struct reader *reader, struct dt_err *err)
{
    for (reader->count = 0; *reader->at && !reader->count; reader->line++) {
        reader->row_line = reader->line;
        for (size_t column = 0;; column++) {
            struct cell cell;
            if (read_cell(reader, &cell, err) < 0)
                return -1;
            if (*cell.text && column >= PARAMETER_LIMIT)
                return dt_fail(err, DT_EUSAGE, NULL, "there are over %d columns", PARAMETER_LIMIT);
            reader->cells[MIN(column, PARAMETER_LIMIT)] = cell;
            reader->count = *cell.text ? column + 1 : reader->count;
            if (*reader->at != reader->separator) {
                for (column++; column < PARAMETER_LIMIT; column++)
                    reader->cells[column] = (struct cell){"", false};
                break;
            }
            reader->at++;
        }
        reader->at += *reader->at == '\n';
    }
    return 0;
}

/* No name has any of them in it, so the first in the header is the one. With one column there is
 * none, and only a comma is then taken for a slip. */
static void choose_separator(struct reader *reader)
{
    const char *declared = text_after(reader->at, "sep="); /* as Excel reads it */
    if (declared && *declared && declared[1] == '\n') {
        reader->separator = *declared;
        reader->at = declared + 2;
        reader->line++;
        return;
    }
    const char *header = reader->at + strspn(reader->at, " \n" SEPARATORS);
    const char *line = pool_copy(reader->pool, header, strcspn(header, "\n"));
    const char *found = strpbrk(line, ",;|");
    reader->separator = (char)(found ? *found : strchr(line, '\t') ? '\t' : ',');
}

/* As 0,001 or 1,000 or 1,5e-3, which mean different things in different countries. */
static bool is_number_with_comma(const char *text)
{
    text += *text == '-';
    const char *comma = text + strspn(text, DIGITS ".");
    const char *rest = comma + (*comma == ',');
    size_t digits = strspn(rest, DIGITS);
    bool has_exponent = rest[digits] && strchr("eE", rest[digits]);
    return comma > text && *comma == ',' && digits && (!rest[digits] || has_exponent);
}

static int add_row(struct reader *reader, const struct strings *names, struct rows *rows,
                   struct dt_err *err)
{
    struct strings row = {0};
    size_t repeats = 0;
    if (reader->count > names->count)
        return dt_fail(err, DT_EUSAGE, "quotes around a value that has the separator in it",
                       "there are %zu values for %zu names", reader->count, names->count);
    for (size_t i = 0; i < names->count; i++) {
        const struct cell *cell = &reader->cells[i];
        repeats += text_equal(cell->text, names->items[i]);
        if (!*names->items[i] && *cell->text)
            return dt_fail(err, DT_EUSAGE, NULL, "column %zu has no name", i + 1);
        if (!*names->items[i])
            continue;
        if (!*cell->text && !cell->was_quoted)
            return dt_fail(err, DT_EUSAGE, "\"\" for an empty one", "%s has no value",
                           names->items[i]);
        if (is_number_with_comma(cell->text))
            return dt_fail(err, DT_EUSAGE,
                           "a number with a point and no comma, or JSON Lines for a list",
                           "%s is %.40s, which may be a fraction, thousands or a list",
                           names->items[i], cell->text);
        if (parameter_add(reader->pool, &row, names->items[i], cell->text, err) < 0)
            return -1;
    }
    /* Two files that were put together have their header twice. */
    return repeats == names->count ? 0 : rows_add(reader->pool, rows, row, err);
}

static int read_all(struct reader *reader, struct rows *rows, struct dt_err *err)
{
    struct strings names = {0}, seen = {0};
    if (read_row(reader, err) < 0)
        return -1;
    for (size_t i = 0; i < reader->count; i++) {
        const char *name = text_trim(pool_string(reader->pool, reader->cells[i].text));
        if (*name && parameter_add(reader->pool, &seen, name, "", err) < 0)
            return dt_wrap(err, "the first line must name the parameters");
        strings_add(reader->pool, &names, name);
    }
    while (read_row(reader, err) == 0) {
        if (!reader->count)
            return 0;
        if (add_row(reader, &names, rows, err) < 0)
            break;
    }
    return -1;
}

int trials_parse_csv(struct pool *pool, const char *text, struct rows *rows, struct dt_err *err)
{
    struct reader reader = {pool, text, .line = 1};
    choose_separator(&reader);
    return read_all(&reader, rows, err) < 0 ? dt_wrap(err, "line %zu", reader.row_line) : 0;
}
