/* Ctrl-C, for a command that must undo its work rather than die. */
#pragma once

#include "common/err.h"

/* From now on the first INT, TERM or HUP is only noted, and `text` is shown. A second ends the
 * process. */
void interrupt_defer(const char *text);
/* DT_ECANCELLED if one has come, before or during the pause. */
int interrupt_pause(int64_t pause_ms, struct dt_err *err);
/* The signal that has come, or 0. The next then counts as a first again. */
int interrupt_take(void);
/* After that signal, during a job: 'd' to detach, 's' to stop, or else to go on. It asks if it can.
 */
char interrupt_ask(int number);
