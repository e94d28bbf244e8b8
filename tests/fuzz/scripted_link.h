/* A link whose other end has proved itself, and sends the rest of the input: a frame a part. */
#ifndef DTRAIN_TESTS_FUZZ_SCRIPTED_LINK_H
#define DTRAIN_TESTS_FUZZ_SCRIPTED_LINK_H

#include "proto/link.h"
#include "tests/fuzz/trial.h"

/* It lives in the trial's pool. What is sent is dropped. */
struct link *scripted_link_new(struct trial *trial);

#endif
