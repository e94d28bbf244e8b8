#include "agent/platforms/host_list.h"
#include "tests/unit/unit.h"

static const char *expanded(const char *list)
{
    struct strings hosts = {0};
    return host_list_expand(&pool, list, 4, &hosts, &err) == 0 ? strings_join(&pool, &hosts, " ")
                                                               : err.msg;
}

TEST(ranges_keep_their_width_and_groups_multiply)
{
    assert_string_equal(expanded("g[08-10],login"), "g08 g09 g10 login");
    assert_string_equal(expanded("r[1-2]n[3,9]-ib"), "r1n3-ib r1n9-ib r2n3-ib r2n9-ib");
    assert_string_equal(expanded(" a-1 , b[9-10]\n"), "a-1 b9 b10");
}

TEST(what_is_malformed_or_too_long_is_refused)
{
    assert_contains(expanded("g[1-5]"), "may have 4 names");
    assert_contains(expanded("g[2-1]"), "range");
    assert_contains(expanded("g[]"), "range");
    assert_contains(expanded("g[[1]]"), "range");
    assert_contains(expanded("g1]"), "brackets");
    assert_contains(expanded(","), "no host");
}

RUN_TESTS(CASE(ranges_keep_their_width_and_groups_multiply),
          CASE(what_is_malformed_or_too_long_is_refused))
