#include "tests/unit/unit.h"

#include <math.h>
#include <string.h>

#include "agent/vitals/figures.h"
#include "agent/vitals/signs.h"
#include "proto/history.h"

static struct figures read_with(char *metric, const char *text)
{
    struct figure_reader reader;
    figure_reader_open(&reader, &metric, metric != NULL);
    figure_reader_take(&reader, text, strlen(text));
    figure_reader_close(&reader);
    return reader.figures;
}

static bool is_same(double a, double b)
{
    return isnan(a) ? isnan(b) : fabs(a - b) < 1e-9;
}

TEST(figures_are_found_in_ordinary_output)
{
    static const struct {
        const char *text;
        double step, total, loss, rate;
    } cases[] = {
        {"step 40/1000 loss=1.23", 40, 1000, 1.23, NAN},
        {"Iter 1,200 of 5,000: Loss 2.5e-1, 3000 tok/s", 1200, 5000, 0.25, 3000},
        {"{\"step\": 7, \"loss\": 0.5, \"val_loss\": 9}", 7, NAN, 0.5, NAN},
        {" 4%|#  | 40/1000 [00:04<01:36, 9.80it/s, loss=0.7]\r", 40, 1000, 0.7, 9.8},
        {" 4%|#  | 40/1000 [00:04<01:36, 2.00s/it]\r{'loss': 0.91, 'epoch': 0.1}\n"
         "50%|## | 5/10 [00:01<00:01, 50it/s]\r{'eval_loss': 3.0}\n{'train_loss': 1.4}",
         40, 1000, 0.91, 0.5},
        {"\033[32mstep\033[0m 3 loss: tensor(0.25, grad_fn=<Mean>)", 3, NAN, 0.25, NAN},
        {"step 5: train loss 2.0, val loss 4.0", 5, NAN, 2, NAN},
        {"Downloading: 10%|# | 1/10 [00:01<00:09, 1it/s]\nlossless steps, step 1.5", NAN, NAN, NAN,
         NAN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct figures found = read_with(NULL, cases[i].text);
        if (!is_same(found.step, cases[i].step) || !is_same(found.total, cases[i].total) ||
            !is_same(found.loss, cases[i].loss) || !is_same(found.rate, cases[i].rate))
            fail_msg("%s: %g/%g, %g, %g", cases[i].text, found.step, found.total, found.loss,
                     found.rate);
    }
    assert_true(read_with(NULL, "loss=nan").has_loss);
    assert_false(read_with(NULL, "loss information").has_loss);
}

TEST(a_metric_adds_a_figure_or_replaces_a_usual_one)
{
    assert_true(is_same(read_with("top1=Acc@1 ([\\d.]+)", "Acc@1 76.5").values[0], 76.5));
    assert_true(is_same(read_with("loss=nll (\\S+)", "loss=9 nll 1.5\nloss=8").loss, 1.5));
    char *many[METRIC_LIMIT + 1];
    for (size_t i = 0; i < COUNT_OF(many); i++)
        many[i] = pool_printf(&pool, "m%zu=(1)", i);
    assert_int_equal(metrics_check(many, METRIC_LIMIT, &(struct dt_err){0}), 0);
    assert_int_equal(metrics_check(many, COUNT_OF(many), &(struct dt_err){0}), -1);
}

TEST(an_alarm_rings_once_for_lasting_trouble)
{
    struct alarm alarm = {0};
    assert_false(alarm_step(&alarm, true, IDLE_GPU_MS, MINUTES(1)));
    assert_false(alarm_step(&alarm, false, IDLE_GPU_MS, MINUTES(5)));
    assert_false(alarm_step(&alarm, true, IDLE_GPU_MS, MINUTES(7)));
    assert_true(alarm_step(&alarm, true, IDLE_GPU_MS, MINUTES(12)));
    assert_false(alarm_step(&alarm, true, IDLE_GPU_MS, MINUTES(13)));
    assert_false(alarm_step(&alarm, false, IDLE_GPU_MS, MINUTES(14)));
    assert_false(alarm_step(&alarm, true, 0, MINUTES(15)));
    assert_true(alarm_step(&alarm, true, 0, MINUTES(72)));
}

TEST(a_straggler_is_behind_or_keeps_the_others_waiting)
{
    struct standing nodes[] = {{100, 99}, {70, 99}, {100, 55}, {98, 95}, {NAN, NAN}};
    enum lag expected[] = {NO_LAG, BEHIND_IN_STEPS, KEEPS_OTHERS_WAITING, NO_LAG, NO_LAG};
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        assert_int_equal(standing_judge(nodes[i], standing_usual(nodes, COUNT_OF(nodes))),
                         expected[i]);
}

TEST(a_disk_fills_if_it_will_be_full_within_the_hour)
{
    struct disk_watch watch = {0};
    assert_false(disk_is_filling(&watch, 50000, MINUTES(1)));
    assert_false(disk_is_filling(&watch, 49000, MINUTES(11)));
    assert_true(disk_is_filling(&watch, 40000, MINUTES(21)));
    assert_true(disk_is_filling(&(struct disk_watch){0}, 100, MINUTES(1)));
}

TEST(the_pace_leaves_out_start_up_and_follows_a_change)
{
    struct pace pace = {0};
    pace_note(&pace, 0, SECONDS(1));
    for (int64_t second = 100; second < 110; second++)
        pace_note(&pace, (double)second * 2, SECONDS(second));
    assert_true(is_same(pace_rate(&pace), 2));
    for (int64_t second = 110; second < 300; second++)
        pace_note(&pace, (double)second * 5, SECONDS(second));
    assert_true(is_same(pace_rate(&pace), 5));
}

TEST(a_week_of_history_is_bounded_and_has_no_gap)
{
    const int64_t week_s = 7L * 24 * 3600;
    struct history history = {0};
    for (int64_t second = 1; second <= week_s; second++)
        history_add(&history, (struct sample){SECONDS(second), 1, (double)second, 1, NAN});
    assert_in_range(history.count, HISTORY_LIMIT / 2, HISTORY_LIMIT);
    assert_true(history.samples[0].step == 1);
    assert_true(history.samples[history.count - 1].step == (double)week_s);
    for (size_t i = 1; i < history.count; i++)
        assert_in_range(history.samples[i].time_ms - history.samples[i - 1].time_ms, 1,
                        MINUTES(20));
    history_free(&history);
}

RUN_TESTS(CASE(figures_are_found_in_ordinary_output),
          CASE(a_metric_adds_a_figure_or_replaces_a_usual_one),
          CASE(an_alarm_rings_once_for_lasting_trouble),
          CASE(a_straggler_is_behind_or_keeps_the_others_waiting),
          CASE(a_disk_fills_if_it_will_be_full_within_the_hour),
          CASE(the_pace_leaves_out_start_up_and_follows_a_change),
          CASE(a_week_of_history_is_bounded_and_has_no_gap))
