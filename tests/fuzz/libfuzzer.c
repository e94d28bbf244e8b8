/* libFuzzer's way in, for `make fuzz`. Paths on the command line must be absolute. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/env.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);

static const struct target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = env_own("DTRAIN_FUZZ_TARGET"), *folder = env_own("DTRAIN_FUZZ_SCRATCH");
    if (!name || !(target = target_find(name)) || !folder) {
        fputs("set DTRAIN_FUZZ_TARGET to a name in tests/fuzz/seeds, and DTRAIN_FUZZ_SCRATCH to "
              "the absolute path of an empty folder\n",
              stderr);
        exit(2);
    }
    targets_settle_in(folder);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size <= INPUT_LIMIT)
        target_try(target, data, size);
    return 0;
}

/* Half the time ours, as libFuzzer's own seldom put an extreme number into text. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed)
{
    static struct mutant mutant;
    if (seed % 2)
        return LLVMFuzzerMutate(data, size, limit);
    mutate(&(uint64_t){seed}, &(struct part){(const char *)data, size}, 1, &mutant);
    memcpy(data, mutant.data, MIN(mutant.size, limit));
    return MIN(mutant.size, limit);
}
