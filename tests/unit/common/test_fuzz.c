/* Every fuzz target on its seeds, and on a few mutations of them. DTRAIN_SEED=N chooses which. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/text.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

#define SEEDS_FOLDER "tests/fuzz/seeds"

enum {
    MUTATIONS = 300,
    HANG_SECONDS = 60
};

struct seeds {
    struct part *items;
    size_t count;
};

/* Shared with the child that runs the targets, so that however it dies the input is known. */
struct progress {
    const struct target *target; /* NULL once all have passed */
    struct mutant input;
};

static struct strings names_in(const char *folder)
{
    struct strings names = {0};
    assert_int_equal(folder_list(&pool, AT_FDCWD, folder, &names, &err), 0);
    return names;
}

static struct seeds read_seeds(const struct target *target)
{
    const char *folder = path_join(&pool, SEEDS_FOLDER, target->name);
    struct strings names = names_in(folder);
    struct seeds seeds = {POOL_NEW(&pool, struct part, names.count), names.count};
    if (!seeds.count)
        fail_msg("there are no seeds in %s", folder);
    for (size_t i = 0; i < seeds.count; i++) {
        AUTO(buf_free) struct buf bytes = {0};
        if (file_read(path_join(&pool, folder, names.items[i]), INPUT_LIMIT, &bytes, &err) < 0)
            fail_msg("%s", err.msg);
        seeds.items[i] = (struct part){pool_copy(&pool, buf_text(&bytes), bytes.len), bytes.len};
    }
    return seeds;
}

static void fuzz(struct progress *progress, struct seeds seeds, uint64_t random_state)
{
    struct mutant *input = &progress->input;
    bool some_seed_is_understood = false;
    alarm(HANG_SECONDS);
    for (size_t i = 0; i < seeds.count; i++) {
        input->size = seeds.items[i].size;
        memcpy(input->data, seeds.items[i].data, input->size);
        some_seed_is_understood |= target_try(progress->target, input->data, input->size);
    }
    REQUIRE(some_seed_is_understood);
    for (size_t i = 0; i < MUTATIONS; i++) {
        mutate(&random_state, seeds.items, seeds.count, input);
        target_try(progress->target, input->data, input->size);
    }
}

static void fuzz_all_and_exit(struct progress *progress, const struct seeds *seeds, uint64_t seed)
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    targets_settle_in(scratch);
    for (size_t i = 0; (progress->target = target_at(i)); i++)
        fuzz(progress, seeds[i], seed);
    exit(0); /* where LeakSanitizer looks */
}

TEST(every_folder_of_seeds_has_a_target)
{
    struct strings names = names_in(SEEDS_FOLDER);
    assert_true(names.count > 0);
    for (size_t i = 0; i < names.count; i++)
        if (!target_find(names.items[i]))
            fail_msg("there is no target named %s", names.items[i]);
}

TEST(no_mutation_breaks_a_parser)
{
    const char *chosen = getenv("DTRAIN_SEED");
    unsigned long seed = chosen ? strtoul(chosen, NULL, 10) : 0;
    struct seeds *seeds = NULL;
    for (size_t count = 0; target_at(count);)
        POOL_APPEND(&pool, seeds, count, read_seeds(target_at(count)));
    struct progress *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(seeds && progress != MAP_FAILED);

    fflush(NULL);
    pid_t child = fork();
    if (child == 0)
        fuzz_all_and_exit(progress, seeds, seed);
    int status = -1;
    assert_true(child > 0 && waitpid(child, &status, 0) == child);
    if (progress->target)
        fprintf(stderr, "target %s failed with DTRAIN_SEED=%lu, on this input in base64:\n%s\n",
                progress->target->name, seed,
                text_base64(&pool, progress->input.data, progress->input.size));
    if (status != 0 || progress->target)
        fail_msg("DTRAIN_SEED=%lu ended with wait status %d", seed, status);
}

RUN_TESTS(CASE(every_folder_of_seeds_has_a_target), CASE(no_mutation_breaks_a_parser))
