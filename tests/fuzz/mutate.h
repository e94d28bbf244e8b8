/* Blind mutation, for runs that have no coverage to steer by. The same state gives the same ones.
 */
#ifndef DTRAIN_TESTS_FUZZ_MUTATE_H
#define DTRAIN_TESTS_FUZZ_MUTATE_H

#include <stdint.h>

#include "tests/fuzz/trial.h"

struct mutant {
    char data[INPUT_LIMIT];
    size_t size;
};

/* Sets `mutant` to one of the seeds with a few changes. */
void mutate(uint64_t *random_state, const struct part *seeds, size_t count, struct mutant *mutant);

#endif
