/* Bringing a run's files back from its stand-in. */
#include "coordinator/handover/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/text.h"
#include "coordinator/results/node_files.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/runs/receipt.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"

/* As the files lie there. It is kept between calls, so that only what has changed is copied. */
#define MIRROR "mirror"

static int fetch(struct stand_in *stand_in, struct strings paths, const char *folder,
                 struct dt_err *err)
{
    Dt__ResultsRequest request = DT__RESULTS_REQUEST__INIT;
    request.paths = paths.items;
    request.n_paths = paths.count;
    return node_files_fetch(stand_in->node, &request, folder, err);
}

/* By links, and file by file, as a command may be reading them. */
static int put_in_place(struct pool *pool, const char *from, const char *to, struct dt_err *err)
{
    struct stat info, present;
    struct strings names;
    if (lstat(from, &info) < 0 || (lstat(to, &present) == 0 && present.st_ino == info.st_ino))
        return 0;
    if (!S_ISDIR(info.st_mode)) {
        const char *draft = pool_printf(pool, "%s.new", from);
        unlink(draft);
        return link(from, draft) < 0 || rename(draft, to) < 0
                   ? dt_fail_errno(err, "cannot write %s", to)
                   : 0;
    }
    if (folder_make(to, 0700, err) < 0 || folder_list(pool, AT_FDCWD, from, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (put_in_place(pool, path_join(pool, from, names.items[i]),
                         path_join(pool, to, names.items[i]), err) < 0)
            return -1;
    return 0;
}

static int copy_run_files(struct stand_in *stand_in, const struct run *run,
                          const char *const *names, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *mirror = run_path(&pool, run, MIRROR);
    struct strings paths = {0};
    for (size_t i = 0; names[i]; i++)
        strings_add(&pool, &paths, their_run_path(&pool, stand_in, names[i]));
    if (fetch(stand_in, paths, mirror, err) < 0)
        return -1;
    for (size_t i = 0; names[i]; i++)
        if (put_in_place(&pool, path_join(&pool, mirror, paths.items[i]),
                         run_path(&pool, run, names[i]), err) < 0)
            return -1;
    return 0;
}

int homecoming_mirror(struct stand_in *stand_in, const struct run *run, bool with_logs,
                      struct dt_err *err)
{
    const char *names[] = {
        RUN_SPEC, RUN_LEDGER, RUN_STATUS, RUN_CURVES, with_logs ? RUN_LOGS : NULL, NULL};
    return copy_run_files(stand_in, run, names, err);
}

static int fetch_results(struct stand_in *stand_in, const struct run *run, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    AUTO(output_folder_flush) struct output_folder output = {0};
    const char *draft = path_join(pool, run->output, OUTPUT_FOLDER_DRAFT);
    struct strings paths = {0};
    strings_add(pool, &paths, THEIR_RESULTS);
    bool is_new = file_is_absent(run->output);
    if (fetch(stand_in, paths, draft, err) < 0)
        return -1;
    if (file_is_absent(draft))
        return 0;
    if (is_new)
        output_folder_mark(run->output);
    if (output_folder_open(&output, pool, run->output, run->id, err) < 0 ||
        output_folder_take(&output, path_join(pool, draft, THEIR_RESULTS), err) < 0)
        return -1;
    return path_remove(draft, err);
}

int homecoming_fetch_all(struct stand_in *stand_in, struct run *run, cJSON **ending,
                         struct dt_err *err)
{
    static const char *const accounts[] = {RUN_ENDING,  RUN_LEDGER, RUN_STATUS, RUN_CURVES,
                                           RUN_OUTCOME, RUN_LOGS,   NULL};
    static const char *const saves[] = {RUN_CHECKPOINT_CACHE, NULL};
    if (copy_run_files(stand_in, run, accounts, err) < 0)
        return -1;
    *ending = json_load(run_path(run->pool, run, RUN_ENDING), err);
    if (!*ending && err->code != DT_ENOTFOUND)
        return -1;
    const Dt__JobStatus *outcome = run_load_outcome(run);
    bool is_all_in_results = outcome && outcome->state == DT__JOB_STATE__JOB_SUCCEEDED &&
                             cJSON_IsTrue(json_get(*ending, "has_last_save"));
    if (!is_all_in_results && copy_run_files(stand_in, run, saves, err) < 0)
        return -1;
    if (file_is_absent(run_path(run->pool, run, RESULTS_FORGONE)) &&
        fetch_results(stand_in, run, err) < 0)
        return -1;
    return path_remove(run_path(run->pool, run, MIRROR), err);
}

int homecoming_conclude(struct run *run, const cJSON *ending, bool as_json)
{
    struct receipt receipt = receipt_load(run->pool, json_get(ending, "receipt"));
    receipt.run_id = run->id;
    receipt.folder = file_exists(run->output) ? run->output : NULL;
    struct cluster_record record;
    struct dt_err err;
    if (cJSON_IsTrue(json_get(ending, "is_destroyed")) &&
        cluster_record_load(run->pool, run->cluster, &record, &err) == 0)
        cluster_record_save(
            run->cluster, &(struct cluster_record){.provider = record.provider, .destroyed = true},
            &err);
    AUTO(ledger_close) struct ledger ledger;
    if (ledger_open(&ledger, run_path(run->pool, run, RUN_LEDGER), run->id, &err) == 0)
        receipt_print(&receipt, &ledger, as_json);
    else
        say_warning("%s", err.msg);
    if (cJSON_IsTrue(json_get(ending, "is_given_back")))
        run_tidy(run, !cJSON_IsTrue(json_get(ending, "has_last_save")));
    return (int)MIN(MAX(json_number(ending, "code", 1), 0), 255);
}
