#include "tests/unit/unit.h"

#include <math.h>
#include <string.h>

#include "agent/vitals/figures.h"
#include "agent/vitals/signs.h"
#include "lib/job/history.h"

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

struct reading {
    const char *text;
    double step, total, loss, rate;
};

static void check_readings(const struct reading *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct figures found = read_with(NULL, cases[i].text);
        if (!is_same(found.step, cases[i].step) || !is_same(found.total, cases[i].total) ||
            !is_same(found.loss, cases[i].loss) || !is_same(found.rate, cases[i].rate))
            fail_msg("%s: %g/%g, %g, %g", cases[i].text, found.step, found.total, found.loss,
                     found.rate);
    }
}

TEST(figures_are_found_in_ordinary_output)
{
    static const struct reading cases[] = {
        {"step 40/1000 loss=1.23", 40, 1000, 1.23, NAN},
        {"Iter 1,200 of 5,000: Loss 2.5e-1, 3000 tok/s", 1200, 5000, 0.25, 3000},
        {"{\"step\": 7, \"loss\": 0.5, \"val_loss\": 9}", 7, NAN, 0.5, NAN},
        {" 4%|#  | 40/1000 [00:04<01:36, 9.80it/s, loss=0.7]\r", 40, 1000, 0.7, 9.8},
        {" 4%|#  | 40/1000 [00:04<01:36, 2.00s/it]\r{'loss': 0.91, 'epoch': 0.1}\n"
         "50%|## | 5/10 [00:01<00:01, 50it/s]\r{'eval_loss': 3.0}\n{'train_loss': 1.4}",
         40, 1000, 0.91, 0.5},
        {"\033[32mstep\033[0m 3 loss: tensor(0.25, grad_fn=<Mean>)", 3, NAN, 0.25, NAN},
        {"step 5: train loss 2.0, val loss 4.0", 5, NAN, 2, NAN},
        {"100%|#| 90/90 [00:04<00:00, 9it/s]\n{'loss': 0.9}\n50%|#| 1/2 [00:01<00:01, 1it/s]", 90,
         90, 0.9, 9},
        {"100%|#| 90/90 [00:04<00:00, 9it/s]\n{'loss': 0.9}\n25%|#| 1/4 [00:01<00:01, "
         "1it/s]\n{'loss': 0.8}\n50%|#| 2/4 [00:01<00:01, 1it/s]",
         2, 4, 0.8, 1},
        {"Downloading: 10%|# | 1/10 [00:01<00:09, 1it/s]\nlossless steps, step 1.5", NAN, NAN, NAN,
         NAN},
        {"step 5 | loss: 1,234.5 | tok/sec: 1,234,567", 5, NAN, 1234.5, 1234567},
        {"step 5 loss -12,345 at 12,345.5 samples/s", 5, NAN, -12345, 12345.5},
        {"step=1000,200,loss=0.5,300 tokens/s", 1000, NAN, 0.5, 300},
        {"val loss 4.0, train loss 2.0\nstep 7 | eval | loss 9", 7, NAN, 2, NAN},
        {"/data/test/run.py:12 step 3 loss 0.5 https://example.test", 3, NAN, 0.5, NAN},
        {"Epoch [1/5], Step [100/600], Loss: 0.3", 100, 600, 0.3, NAN},
        {"[1/25][50/1,583] Loss_D: 0.5 Loss_G: 4.1", 50, 1583, NAN, NAN},
        {"loss: 2.30  [   64/60000]", 64, 60000, 2.3, NAN},
        {"[1/3] c++ -c /train/focal_loss.cpp\nrank [0/8] loss 2\ntokens per iteration: 16,384", NAN,
         NAN, 2, NAN},
    };
    check_readings(cases, COUNT_OF(cases));
    assert_true(read_with(NULL, "loss=nan").has_loss);
    assert_false(read_with(NULL, "loss information").has_loss);
}

/* Each ends with what its evaluation prints, which must change nothing. */
TEST(figures_are_found_in_what_well_known_scripts_print)
{
    static const struct reading cases[] = {
        /* PyTorch's imagenet and mnist */
        {"Epoch: [3][  50/1251]\tTime  0.312 ( 0.401)\tLoss 6.9000e+00 (7.0000e+00)\tAcc@1 0.39\n"
         "Test: [  1/196]\tTime  1.201 ( 1.201)\tLoss 5.1000e+00 (5.1000e+00)",
         50, 1251, 6.9, NAN},
        {"Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.250000\n\n"
         "Test set: Average loss: 0.0450, Accuracy: 9850/10000 (98%)",
         640, 60000, 1.25, NAN},
        /* torchvision's references */
        {"Epoch: [0]  [  50/1251]  eta: 0:10:00  lr: 0.1  img/s: 812.5  loss: 6.9000 (7.0000)\n"
         "Test: EMA  [  0/196]  eta: 0:01:00  loss: 5.1000 (5.1000)  acc1: 3.1250 (3.1250)",
         50, 1251, 6.9, 812.5},
        /* timm */
        {"Train: 0 [  50/1251 (  4%)]  Loss: 6.90 (6.95)  Time: 0.315s,  812.50/s  (0.4s,  "
         "640.00/s)\n"
         "Test (EMA): [   0/48]  Time: 1.100 (1.100)  Loss:   5.100 ( 5.100)",
         50, 1251, 6.9, 812.5},
        /* detectron2 */
        {"\033[32m[12/31 10:00:00 d2.utils.events]: \033[0m eta: 1:02:03  iter: 19  total_loss: "
         "2.3  "
         "loss_cls: 1.4  loss_box_reg: 0.9  time: 0.4  lr: 0.0002\n"
         "[12/31 10:00:09 d2.evaluation.evaluator]: Inference done 11/5000. Total: 0.05 s/iter. ",
         19, NAN, 2.3, NAN},
        /* nanoGPT */
        {"tokens per iteration will be: 16,384\nstep 0: train loss 4.2874, val loss 4.2823\n"
         "iter 10: loss 3.1459, time 20.15ms, mfu 12.34%",
         10, NAN, 3.1459, NAN},
        /* torchtitan */
        {"[titan] 2026-01-02 10:00:00,123 - root - INFO - \033[31mstep: 10  \033[32mloss:  8.12345 "
         " "
         "memory:  1.39GiB(1.46%)  \033[34mtps: 12,345  tflops: 1,234.56  mfu: 1.23%\033[39m\n"
         "[titan] 2026-01-02 10:00:01,123 - root - INFO - \033[33mvalidate step: 10  "
         "\033[32mloss:  9.0000  memory:  1.39GiB(1.46%)  \033[34mtps: 99,999\033[39m",
         10, NAN, 8.12345, 12345},
        /* Hugging Face's Trainer */
        {" 4%|#  | 40/1000 [00:04<01:36, 9.80it/s]\r{'loss': '0.91', 'epoch': '0.1'}\n"
         "{'eval_loss': '3', 'eval_samples_per_second': '50', 'epoch': '0.1'}",
         40, 1000, 0.91, 9.8},
        /* Lightning, with tqdm and with Rich */
        {"Epoch 0:  4%|#  | 40/1000 [00:04<01:36, 9.80it/s, val/loss=3.0, train/loss_step=0.7]\r"
         "Validation DataLoader 0: 50%|## | 5/10 [00:01<00:01, 50it/s]",
         40, 1000, 0.7, 9.8},
        {"Epoch 0: |          | 80/? [00:08<00:00,  9.80it/s, train_loss=0.7]", 80, NAN, 0.7, 9.8},
        {"Epoch 0/9  ━━╸     80/3000 0:00:08 • 0:04:52 9.80it/s v_num: 0.000 loss: 0.700\n"
         "Validation ━━━━╸   5/10    0:00:01 • 0:00:01 50.00it/s",
         80, 3000, 0.7, 9.8},
        {"Epoch 0/-2 ━━━━━━━ 80/-- 0:00:08 • -:--:-- 9.80it/s", 80, NAN, NAN, 9.8},
    };
    check_readings(cases, COUNT_OF(cases));
}

static bool steps_wrap_in(const char *text)
{
    struct figure_reader reader;
    figure_reader_open(&reader, NULL, 0);
    figure_reader_take(&reader, text, strlen(text));
    figure_reader_close(&reader);
    return reader.steps_wrap;
}

TEST(steps_of_an_epoch_are_known_before_the_next_begins)
{
    assert_true(steps_wrap_in("Epoch: [0][50/1251] Loss 6.9"));
    assert_true(steps_wrap_in("Epoch 0: 100%|###| 90/90 [00:09<00:00, 9.8it/s]"));
    assert_false(steps_wrap_in("100%|###| 90/90 [00:09<00:00, 9.8it/s]"));
    assert_false(steps_wrap_in("epoch 2 step 1500/5000 loss 1"));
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
        history_add(&history,
                    (struct sample){SECONDS(second), 1, (double)second, 1, NAN, NAN, NAN, 0});
    assert_in_range(history.count, HISTORY_LIMIT / 2, HISTORY_LIMIT);
    assert_true(history.samples[0].step == 1);
    assert_true(history.samples[history.count - 1].step == (double)week_s);
    for (size_t i = 1; i < history.count; i++)
        assert_in_range(history.samples[i].time_ms - history.samples[i - 1].time_ms, 1,
                        MINUTES(20));
    history_free(&history);
}

TEST(the_validation_loss_is_told_from_the_training_loss)
{
    static const struct {
        const char *text;
        double loss, validation_loss;
    } cases[] = {
        {"step 5: train loss 2.0, val loss 4.0", 2, 4},
        {"{'loss': 0.9, 'epoch': 0.1}\n{'eval_loss': 3.0, 'eval_runtime': 1}", 0.9, 3},
        {"Epoch 1: 50%|## | 5/10 [00:01<00:01, 50it/s, train_loss=0.3, val_loss=0.6]", 0.3, 0.6},
        {"Test set: Average loss: 0.0453, Accuracy: 9854/10000 (99%)", NAN, 0.0453},
        {"| end of epoch   1 | time: 36.2s | valid loss  5.54 | valid ppl   254.7", NAN, 5.54},
        {"step 3 loss 0.5", 0.5, NAN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct figures found = read_with(NULL, cases[i].text);
        if (!is_same(found.loss, cases[i].loss) ||
            !is_same(found.validation_loss, cases[i].validation_loss))
            fail_msg("%s: %g, %g", cases[i].text, found.loss, found.validation_loss);
    }
}

RUN_TESTS(CASE(the_validation_loss_is_told_from_the_training_loss),
          CASE(figures_are_found_in_ordinary_output),
          CASE(figures_are_found_in_what_well_known_scripts_print),
          CASE(steps_of_an_epoch_are_known_before_the_next_begins),
          CASE(a_metric_adds_a_figure_or_replaces_a_usual_one),
          CASE(an_alarm_rings_once_for_lasting_trouble),
          CASE(a_straggler_is_behind_or_keeps_the_others_waiting),
          CASE(a_disk_fills_if_it_will_be_full_within_the_hour),
          CASE(the_pace_leaves_out_start_up_and_follows_a_change),
          CASE(a_week_of_history_is_bounded_and_has_no_gap))
