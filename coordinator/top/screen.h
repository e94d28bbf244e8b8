/* The whole terminal, which is restored however the process ends. */
#pragma once

#include "common/err.h"

enum ink {
    PLAIN,
    STRONG,
    FAINT,
    GOOD,
    WARY,
    BAD,
    ACCENT,
    HEADING
};

enum key {
    NO_KEY,
    QUIT,
    LINE_UP,
    LINE_DOWN,
    PAGE_UP,
    PAGE_DOWN
};

int screen_check(struct dt_err *err); /* that there is one */
/* Meanwhile stderr is discarded. `on_death` is called from the handler of a fatal signal. */
int screen_open(void (*on_death)(void), struct dt_err *err);
void screen_close(void);
int screen_rows(void);
int screen_columns(void);
bool screen_has_blocks(void); /* the locale is UTF-8 */

void screen_clear(void);
/* Printable text, cut to `width` columns and to the screen. Returns the column after it. */
int screen_put(int row, int column, int width, enum ink ink, const char *text);
/* Shows what was put, and waits for a key, a resize or the time. */
enum key screen_show(int wait_ms);
