/* What every unit test includes. */
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <sodium.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "common/files.h"

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("'%s' does not contain '%s'", text, part);                                    \
    } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define CASE(name) cmocka_unit_test_setup_teardown(name, make_scratch, remove_scratch)
#define RUN_TESTS(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        signal(SIGPIPE, SIG_IGN);                                                                  \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);                     \
    }

/* Both are new for each test. */
static struct pool pool;
static char *scratch;
static struct dt_err err;

static int make_scratch(__attribute__((unused)) void **state)
{
    scratch = mkdtemp(pool_string(&pool, "/tmp/dtrain-unit-XXXXXX"));
    return !scratch;
}

static int remove_scratch(__attribute__((unused)) void **state)
{
    int result = path_remove(scratch, &err);
    pool_free(&pool);
    return result;
}
