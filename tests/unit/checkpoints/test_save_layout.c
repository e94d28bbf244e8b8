/* What {checkpoint} is, for the ways in which scripts and frameworks lay out their saves. */
#include "common/text.h"
#include "common/words.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"
#include "tests/unit/unit.h"

#define MILLISECOND_NS 1000000LL

static struct strings words_of(const char *text)
{
    struct strings words = {0};
    assert_int_equal(text_split_words(&pool, text, &words, &err), 0);
    return words;
}

/* The paths are in the order of writing. A "|" between two stands for ten minutes of training, and
 * a "," for some seconds. One that ends in "!" is ten times as large as the rest. */
static struct file_list written(const char *paths)
{
    struct file_list files = {0};
    struct strings words = words_of(paths);
    int64_t now = 0;
    for (size_t i = 0; i < words.count; i++) {
        char *last = words.items[i] + strlen(words.items[i]) - 1;
        now += (*last == '|' ? 600000 : *last == ',' ? 3000 : 50) * MILLISECOND_NS;
        if (*last == '|' || *last == ',')
            continue;
        Dt__File *file = NEW_MESSAGE(&pool, file);
        file->path = words.items[i];
        file->kind = DT__FILE_KIND__FILE_REGULAR;
        file->size = *last == '!' ? 10000 : 1000;
        if (*last == '!')
            *last = '\0';
        file->modified_ns = now;
        file_list_add(&pool, &files, file);
    }
    file_list_sort(&files);
    return files;
}

#define TRAINER(folder)                                                                            \
    folder "/config.json " folder "/model.safetensors " folder "/training_args.bin " folder        \
           "/optimizer.pt " folder "/rng_state.pth " folder "/trainer_state.json "
#define DCP(folder) folder "/__0_0.distcp " folder "/__1_0.distcp " folder "/.metadata "
#define DEEPSPEED(folder)                                                                          \
    folder "/mp_rank_00_model_states.pt " folder "/zero_pp_rank_0_mp_rank_00_optim_states.pt "
#define ACCELERATE(folder)                                                                         \
    folder "/model.safetensors " folder "/optimizer.bin " folder "/random_states_0.pkl "

static const struct {
    const char *paths, *wanted;
} layouts[] = {
    {"out/ckpt.pt", "out/ckpt.pt"},
    {"out/resnet50_best.pt | out/last.pt", "out/last.pt"},
    {"out/checkpoint.pth.tar out/model_best.pth.tar", "out/checkpoint.pth.tar"},
    {"out/epoch_9.pt | out/epoch_10.pt", "out/epoch_10.pt"},
    {"out/epoch_10.pt | out/epoch_2.pt", "out/epoch_2.pt"},
    {"out/step_900.pt | out/last.pt", "out/last.pt"},
    {"out/loss=0.91.ckpt | out/loss=0.35.ckpt", "out/loss=0.35.ckpt"},
    {"out/gpt2-124M.pt | out/latest.pt out/config.json", "out/latest.pt"},
    {"out/last.pt out/samples/100.png out/metrics.json", "out/last.pt"},
    {"out/2024-01-31_10-00-00/last.pt | out/2024-01-31_12-00-00/last.pt",
     "out/2024-01-31_12-00-00/last.pt"},
    {"out/train/weights/last.pt out/train/weights/best.pt out/train/results.csv",
     "out/train/weights/last.pt"},
    {"out/model.pt out/optim.pt", "out"},
    {"out/ckpt_40.pt , out/sample_50.npy", "out/ckpt_40.pt"},
    {"out/snapshot.pt! , out/bad_batch.pt", "out/snapshot.pt"},
    {"out/step_30/optimizer.bin! | out/step_60/model.safetensors out/step_60/optimizer.bin! "
     "out/step_60/rng.pkl , out/preds_64.pt",
     "out/step_60"},
    {"out/step_9.pt! | out/interrupted.pt!", "out/interrupted.pt"},
    {"out/export.pt | out/tmp/last.pt | out/tmp/last.pt.tmp", "out/tmp/last.pt"},
    {"out/last.pt | out/workspace.old-1a79/last.pt", "out/last.pt"},
    {"out/ckpt.old-00f2/last.pt", ""},
    {"out/first.pt | out/model.old-style/last.pt", "out/model.old-style/last.pt"},
    {"out/900/model.pt out/900/optim.pt | out/1000/model.pt out/1000/optim.pt", "out/1000"},
    {"out/step-10/rank-0/state.pt out/step-10/rank-1/state.pt", "out/step-10"},
    {TRAINER("out/checkpoint-90") "| " TRAINER("out/checkpoint-100"), "out/checkpoint-100"},
    {TRAINER("out/checkpoint-100") "| out/checkpoint-best/model.safetensors "
                                   "out/checkpoint-best/training_args.bin",
     "out/checkpoint-100"},
    {TRAINER("out/checkpoint-100") "| out/model.safetensors out/config.json", "out/checkpoint-100"},
    {TRAINER("out/checkpoint-100") "| " DCP("out/checkpoint-200/pytorch_model_fsdp_0"),
     "out/checkpoint-100"},
    {TRAINER("out/checkpoint-100") "| out/checkpoint-200/checkpoint-is-incomplete.txt " TRAINER(
         "out/checkpoint-200"),
     "out/checkpoint-100"},
    {"out/lightning_logs/version_9/checkpoints/epoch=1-step=200.ckpt | "
     "out/lightning_logs/version_10/hparams.yaml | "
     "out/lightning_logs/version_10/checkpoints/epoch=2-step=300.ckpt",
     "out/lightning_logs/version_10/checkpoints/epoch=2-step=300.ckpt"},
    {DEEPSPEED("out/epoch=1.ckpt/checkpoint") "out/epoch=1.ckpt/latest | " DEEPSPEED(
         "out/last.ckpt/checkpoint") "out/last.ckpt/latest",
     "out/last.ckpt"},
    {DCP("out/version_0/step=8.ckpt") "out/version_0/step=8.ckpt/meta.pt",
     "out/version_0/step=8.ckpt"},
    {DEEPSPEED("out/global_step50") "| " DEEPSPEED("out/global_step100") "out/latest "
                                                                         "out/zero_to_fp32.py",
     "out"},
    {ACCELERATE("out/checkpoints/checkpoint_9") "| " ACCELERATE("out/checkpoints/checkpoint_10"),
     "out/checkpoints/checkpoint_10"},
    {DCP("out/step-10") "| " DCP("out/tmp_step-20"), "out/step-10"},
    {DCP("out/step-10") "| out/step-20/__0_0.distcp", "out/step-10"},
    {"out/step-10/__0_0.distcp out/step-10/__0.metadata", "out/step-10"},
    {"out/model-00001-of-00002.safetensors out/model-00002-of-00002.safetensors", "out"},
};

TEST(the_save_that_was_written_last_is_given_as_its_framework_wants_it)
{
    struct strings none = {0}, named = words_of("out");
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct file_list files = written(layouts[i].paths);
        assert_string_equal(layout_newest_save(&pool, &files, named), layouts[i].wanted);
        assert_string_equal(layout_newest_save(&pool, &files, none), layouts[i].wanted);
    }
}

static Dt__File *holding(struct file_list *files, const char *path, Dt__FileFormat format)
{
    Dt__File *file = file_list_find(files, path);
    file->format = format;
    return file;
}

TEST(what_is_saved_again_and_again_does_not_give_way_to_what_may_be_a_download)
{
    struct strings none = {0};
    struct file_list files = written("once.pt | often.pt");
    Dt__File *once = holding(&files, "once.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER);
    holding(&files, "often.pt", DT__FILE_FORMAT__FORMAT_BARE_TENSORS)->is_repeated = true;
    assert_string_equal(layout_newest_save(&pool, &files, none), "often.pt");
    once->is_from_training = true;
    assert_string_equal(layout_newest_save(&pool, &files, none), "once.pt");
}

TEST(a_best_model_with_its_optimizer_does_not_outrank_later_weights)
{
    struct file_list files = written("best.pt | last.pt");
    holding(&files, "best.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER);
    holding(&files, "last.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS);
    assert_string_equal(layout_newest_save(&pool, &files, (struct strings){0}), "last.pt");
}

TEST(shards_whose_keys_are_in_another_file_do_not_give_way_to_an_export)
{
    struct file_list files = written("export.pt | " DCP("step-10"));
    holding(&files, "export.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS);
    holding(&files, "step-10/__0_0.distcp", DT__FILE_FORMAT__FORMAT_BARE_TENSORS);
    holding(&files, "step-10/__1_0.distcp", DT__FILE_FORMAT__FORMAT_BARE_TENSORS);
    assert_string_equal(layout_newest_save(&pool, &files, (struct strings){0}), "step-10");
}

TEST(a_copy_that_was_made_in_the_same_tick_of_the_clock_is_passed_over)
{
    struct file_list files = written("last_prev.pt last.pt");
    int64_t now =
        holding(&files, "last.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER)->modified_ns;
    holding(&files, "last_prev.pt", DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER)->modified_ns =
        now;
    assert_string_equal(layout_newest_save(&pool, &files, (struct strings){0}), "last.pt");
}

TEST(only_the_named_folders_are_looked_in)
{
    struct file_list files = written("a/last.pt | b/last.pt | export/model.pt");
    assert_string_equal(layout_newest_save(&pool, &files, words_of("a b")), "b/last.pt");
    assert_string_equal(layout_newest_save(&pool, &files, words_of("c")), "");
}

TEST(settings_and_logs_are_no_save)
{
    struct file_list files = written("out/config.json out/hparams.yaml out/metrics.csv");
    assert_string_equal(layout_newest_save(&pool, &files, (struct strings){0}), "");
}

static const char *missing(const char *paths, const char *of)
{
    struct file_list files = written(paths);
    const char *path = layout_missing_marker(&pool, &files, of).path;
    return path ? path : "nothing";
}

TEST(a_frameworks_save_lacks_its_end_marker_until_it_is_whole)
{
    const char *early = "checkpoint-2/pytorch_model_fsdp_0/.metadata", *shard = "s/__1_0.distcp";
    assert_string_equal(missing(early, early), "checkpoint-2/trainer_state.json");
    assert_string_equal(
        missing(TRAINER("checkpoint-1") "checkpoint-2/config.json", "checkpoint-2/config.json"),
        "checkpoint-2/trainer_state.json");
    assert_string_equal(missing(TRAINER("checkpoint-1"), "checkpoint-1/config.json"), "nothing");
    assert_string_equal(missing("checkpoint-1/own.pt", "checkpoint-1/own.pt"), "nothing");
    assert_string_equal(
        missing("checkpoint-best/training_args.bin", "checkpoint-best/training_args.bin"),
        "nothing");
    assert_string_equal(missing("s/__1_0.distcp s/__0.metadata", shard), "s/.metadata");
    assert_string_equal(missing("s/__1_0.distcp s/__1.metadata", shard), "nothing");
}

RUN_TESTS(CASE(the_save_that_was_written_last_is_given_as_its_framework_wants_it),
          CASE(what_is_saved_again_and_again_does_not_give_way_to_what_may_be_a_download),
          CASE(a_best_model_with_its_optimizer_does_not_outrank_later_weights),
          CASE(shards_whose_keys_are_in_another_file_do_not_give_way_to_an_export),
          CASE(a_copy_that_was_made_in_the_same_tick_of_the_clock_is_passed_over),
          CASE(only_the_named_folders_are_looked_in), CASE(settings_and_logs_are_no_save),
          CASE(a_frameworks_save_lacks_its_end_marker_until_it_is_whole))
