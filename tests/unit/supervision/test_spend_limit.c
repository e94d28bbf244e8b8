#include "tests/unit/unit.h"

#include "agent/limits/spend_limit.h"

TEST(a_node_that_cannot_release_itself_stops_a_job_that_has_overshot_its_budget)
{
    static struct spend_limit *spend_limit; /* it lasts as long as the process */
    spend_limit = spend_limit_new(scratch);
    Dt__JobSpec *spec = NEW_MESSAGE(&pool, job_spec);
    spec->policy = NEW_MESSAGE(&pool, policy);
    spec->policy->run_id = "run";
    spec->policy->budget = 1;
    spec->policy->idle_timeout_ms = 600000;
    spend_limit_begin(spend_limit, spec, true);

    Dt__Steering *steering = NEW_MESSAGE(&pool, steering);
    steering->run_id = "run";
    steering->share = NEW_MESSAGE(&pool, budget_share);
    steering->share->machine = "7";
    steering->share->limit = steering->share->price_per_gb_out = 1;
    spend_limit_steer(spend_limit, steering, NEW_MESSAGE(&pool, steer_reply), &pool);

    const char *why;
    struct job_condition running = {.policy = spec->policy, .has_run = true};
    Dt__Traffic *traffic = NEW_MESSAGE(&pool, traffic);
    assert_int_equal(spend_limit_tick(spend_limit, &running, traffic, &why), CARRY_ON);
    traffic->sent_bytes = 5e9;
    assert_int_equal(spend_limit_tick(spend_limit, &running, traffic, &why), STOP_JOB);
    assert_string_equal(why, "the budget is spent");
}

RUN_TESTS(CASE(a_node_that_cannot_release_itself_stops_a_job_that_has_overshot_its_budget))
