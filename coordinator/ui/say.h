/* Talking to the user on stderr. All text is made printable, as much of it comes from nodes. */
#pragma once

#include <stdio.h>

#include "common/err.h"
#include "common/pool.h"

void say(const char *format, ...) PRINTF_LIKE(1, 2);
void say_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void say_error(const struct dt_err *err);
/* Each line of `text`, indented. */
void say_quoted(FILE *out, const char *text);
/* One line that later output replaces. Shown only on a terminal; NULL removes it. */
void say_passing(const char *text);

bool is_terminal(FILE *stream);
bool wants_colour(FILE *stream);
size_t terminal_width(FILE *stream); /* 0 if it is not a terminal */

/* True without asking if `assume_yes`, or if there is no terminal to ask on. */
bool confirm(bool assume_yes, const char *question);
/* One job file can serve every provider, so a flag that means nothing at one is no error. */
void say_flags_are_idle(const char *place, const struct strings *names);
