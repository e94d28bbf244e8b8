/* Files and flags that users write. */
#include "coordinator/image/settings.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/cli/args.h"
#include "coordinator/code/env_file.h"
#include "coordinator/code/ignore.h"
#include "coordinator/job/job_file.h"
#include "coordinator/opctl/train_file.h"
#include "coordinator/pcluster/config.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/providers/aws/ray_file.h"
#include "coordinator/sweep/trials_file.h"
#include "lib/job/trial.h"
#include "lib/settings/job_settings.h"
#include "tests/fuzz/targets.h"

static const struct option_spec *const *launch_flags(struct pool *pool)
{
    const struct option_spec *tables[] = {
        settings_as_flags(pool, "launch", command_settings(&launch_command)), NULL};
    return pool_copy(pool, tables, sizeof tables);
}

static bool parse_flags(struct trial *trial, struct strings words, struct operands operands)
{
    return judged(trial,
                  options_parse(trial->pool, launch_flags(trial->pool),
                                words.count ? words.items : (char *[]){NULL},
                                POOL_NEW(trial->pool, struct args, 1), &operands, trial->err) == 0);
}

/* A word a part. */
static bool fuzz_flags(struct trial *trial)
{
    struct strings words = {0};
    while (has_part(trial))
        strings_add(trial->pool, &words, next_text(trial));
    parse_flags(trial, words,
                (struct operands){.first_word_breaks = true, .takes_abbreviations = true});
    return parse_flags(trial, words, (struct operands){0});
}

static bool fuzz_job_file(struct trial *trial)
{
    struct job_file file = {0};
    const char *path = next_as_file(trial, "dtrain.yaml");
    int result = job_file_read(trial->pool, path, launch_flags(trial->pool), &file, trial->err);
    REQUIRE(result == 0 || (trial->err->code == DT_EUSAGE && strstr(trial->err->msg, path)));
    REQUIRE(parse_flags(trial, file.flags, (struct operands){0}));
    return file.flags.count;
}

static bool fuzz_env_file(struct trial *trial)
{
    struct strings env = {0};
    const char *path = next_as_file(trial, ".env");
    if (!judged(trial, env_file_read(trial->pool, path, &env, trial->err) == 0))
        return false;
    for (size_t i = 0; i < env.count; i++) {
        size_t length = env_name_length(env.items[i]);
        REQUIRE(length > 0 && env.items[i][length] == '=');
    }
    return env.count;
}

static bool fuzz_trials_file(struct trial *trial)
{
    struct rows rows = {0};
    const char *path = next_as_file(trial, "trials");
    if (!judged(trial, trials_file_read(trial->pool, path, &rows, trial->err) == 0))
        return false;
    REQUIRE(rows.count >= 1 && rows.count <= TRIAL_LIMIT);
    for (const struct strings *row = rows.items; row < rows.items + rows.count; row++) {
        REQUIRE(row->count <= PARAMETER_LIMIT);
        for (size_t i = 0; i < row->count; i++) {
            size_t length = parameter_name_length(row->items[i]);
            REQUIRE(length > 0 && row->items[i][length] == '=');
        }
    }
    return true;
}

/* The file, then a path a part. A last rule of "!*" must overrule all of it. */
static bool fuzz_ignore_file(struct trial *trial)
{
    struct ignore_rules rules = {0}, overruled = {0};
    const char *file = next_as_file(trial, ".dtrainignore");
    if (!judged(trial, ignore_add_file(trial->pool, &rules, "", file, trial->err) == 0))
        return false;
    REQUIRE(ignore_add_file(trial->pool, &overruled, "", file, trial->err) == 0);
    ignore_add(trial->pool, &overruled, "", "!*");
    bool ignores_any = false;
    while (has_part(trial)) {
        const char *path = next_text(trial);
        if (!file_path_is_safe(path))
            continue;
        ignores_any |= ignore_judge(&rules, path, strlen(path) % 2) == IGNORED;
        REQUIRE(ignore_judge(&overruled, path, false) == INCLUDED);
    }
    return ignores_any;
}

/* What is remembered in config.ini must be read back. */
static bool fuzz_image_settings(struct trial *trial)
{
    struct image_choices image = {.increments = true}, again = {0};
    next_as_file(trial, IMAGE_SETTINGS_FILE);
    if (!judged(trial, image_settle(trial->pool, &image, trial->err) == 0))
        return false;
    REQUIRE(image_remember(&image, trial->err) == 0);
    REQUIRE(image_settle(trial->pool, &again, trial->err) == 0);
    REQUIRE(text_equal(again.name, image.name));
    return true;
}

static bool fuzz_train_file(struct trial *trial)
{
    struct train_file file = {0};
    const char *path = next_as_file(trial, "train.yaml");
    if (!judged(trial, train_file_read(trial->pool, path, &file, trial->err) == 0))
        return false;
    REQUIRE(file.nodes >= 1 && *file.framework && *file.entry_point);
    return true;
}

static bool fuzz_ray_cluster_file(struct trial *trial)
{
    struct ray_file file = {0};
    const char *path = next_as_file(trial, "cluster.yaml");
    if (!judged(trial, ray_file_read(trial->pool, path, &file, trial->err) == 0))
        return false;
    REQUIRE(file.requirements.count >= 1 && file.requirements.names.count >= 1);
    return true;
}

static bool fuzz_pcluster_config(struct trial *trial)
{
    struct pcluster pcluster = {.pool = trial->pool};
    const char *path = next_as_file(trial, "pcluster.yaml"), *region;
    if (!judged(trial, pcluster_config_read(&pcluster, path, &region, trial->err)))
        return false;
    REQUIRE(!pcluster.shared || *pcluster.shared == '/');
    return pcluster.shared;
}

/* An encrypted key in DER, as mutations of base64 would seldom decode. */
static bool fuzz_oci_key(struct trial *trial)
{
    struct part der = next_part(trial);
    const char *label = "ENCRYPTED PRIVATE KEY", *path = "key.pem";
    const char *pem = pool_printf(trial->pool, "-----BEGIN %s-----\n%s\n-----END %s-----\n", label,
                                  text_base64(trial->pool, der.data, der.size), label);
    file_write_anew(path, (struct part){pem, strlen(pem)});
    const char *key = oci_read_key(trial->pool, path, "fuzz", trial->err);
    REQUIRE(!key || text_after(key, "-----BEGIN RSA"));
    return judged(trial, key);
}

const struct target settings_targets[] = {
    TARGET(flags),
    TARGET(job_file),
    TARGET(env_file),
    TARGET(trials_file),
    TARGET(ignore_file),
    TARGET(image_settings),
    TARGET(train_file),
    TARGET(ray_cluster_file),
    TARGET(pcluster_config),
    TARGET(oci_key),
    {0},
};
