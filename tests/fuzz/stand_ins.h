/* What takes the place of the outside world, by the linker's --wrap. rules.mk finds the names.
 *
 * Each request to a web server or another agent, and each program that would be run, is answered
 * by the input's next part. A part that starts with "HTTP/" is a whole reply, and any other the
 * body of a successful one. A program's part that starts with '!' is its complaint as it fails. */
#ifndef DTRAIN_TESTS_FUZZ_STAND_INS_H
#define DTRAIN_TESTS_FUZZ_STAND_INS_H

#include "tests/fuzz/trial.h"

void stand_ins_answer_from(struct trial *trial);
/* A detached thread is not started. This runs the last one's body, to its end. */
void stand_ins_run_detached(void);
/* Has the last listener accept this socket. */
void stand_ins_connect(int fd);
/* Has the next net_dial() return this socket. */
void stand_ins_dial(int fd);

#endif
