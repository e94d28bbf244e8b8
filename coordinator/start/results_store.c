/* Where the results of a job in containers go. */
#include "coordinator/start/submission.h"

#include "common/files.h"
#include "common/text.h"
#include "coordinator/platforms/cloud/kept_results.h"
#include "coordinator/ui/say.h"

#define BESIDE_CHECKPOINTS "dtrain-results"

/* A preempted node comes back with an empty disk, and so needs its saves from somewhere. */
static void keep_saves_too(struct pool *pool, struct submission *submission)
{
    struct strings words = {0};
    const char *store = pool_printf(pool, "%s-checkpoints", submission->results);
    if (!submission->spec->checkpoints)
        strings_add(pool, &words, "--checkpoint-dir=.");
    strings_add(pool, &words, pool_printf(pool, "--checkpoint-store=%s", store));
    strings_add_all(pool, &words, submission->arguments.items, submission->arguments.count);
    submission->arguments = words;
    say("a preempted node goes on from the saves in %s", store);
}

int submission_keep_results(struct platform *platform, struct submission *submission,
                            struct dt_err *err)
{
    const struct results_ops *ops = platform->ops->results;
    const char *given = submission->settings.results_store, *saves = submission->store;
    if (!ops || !ops->choose || kept_results_are_declined(given))
        return 0;
    /* Where it can, it uses the bucket that the nodes are known to be meant to write. */
    if (!given && saves && ops->choose(platform, saves, true, &(struct dt_err){0}))
        given = path_join(platform->kept_pool, saves, BESIDE_CHECKPOINTS);
    if (kept_results_place(platform, given, submission, err) < 0 ||
        (given && kept_results_probe(platform, submission, err) < 0)) {
        if (!dt_err_is_transient(err))
            dt_err_hint(err,
                        "--results-store %s, a bucket that you may read and the job may write; or "
                        "--results-store " NO_RESULTS_STORE ", if the script keeps its own files",
                        ops->form);
        return -1;
    }
    say("the results are kept in %s", submission->results);
    if (!saves && submission->requirements.spot &&
        setting_is_among(setting_named("spot"), platform->ops->settings))
        keep_saves_too(platform->kept_pool, submission);
    return 0;
}
