/* What a version says of itself: its number, its save, and how far that can be trusted. */
#include "agent/checkpoint/planner_state.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"

/* What has changed since the version before. */
struct news_in_files {
    bool any, saved, repeated;
    bool in_save, of_work; /* in {checkpoint}; and there, in more than settings */
    size_t file_count;
};

static struct news_in_files find_news(const struct draft *draft, const char *resume)
{
    struct news_in_files news = {0};
    struct file_list before = manifest_files(draft->before);
    for (size_t i = 0; i < draft->files.count; i++) {
        const Dt__File *file = draft->files.files[i];
        if (file->kind == DT__FILE_KIND__FILE_FOLDER)
            continue;
        news.file_count++;
        const Dt__File *earlier = file_list_find(&before, file->path);
        if (manifest_same_file(earlier, file)) {
            news.any |= earlier->use != file->use || earlier->is_early != file->is_early;
            continue;
        }
        bool in_save = !file->use && *resume && file_path_is_within(resume, file_own_path(file));
        news.any = true;
        news.saved |= !file->use;
        news.repeated |= file->is_repeated;
        news.in_save |= in_save;
        news.of_work |= in_save && !name_is_settings(file->path);
    }
    for (size_t i = 0; i < before.count && !news.any; i++)
        news.any = before.files[i]->kind != DT__FILE_KIND__FILE_FOLDER &&
                   !file_list_find(&draft->files, before.files[i]->path);
    return news;
}

static void mark_repeated(const struct habits *habits, const struct draft *draft)
{
    for (size_t i = 0; i < habits->count; i++) {
        Dt__File *file = role_file(&habits->roles[i], &draft->files);
        if (file && file->born == draft->number)
            file->is_repeated = habits->roles[i].writes_in_attempt > 1 ||
                                (habits->roles[i].writes > 1 && !name_is_settings(file->path));
    }
}

/* The last to be written of those in {checkpoint}, or of all if there is none. */
static const struct file_role *last_of_save(const struct habits *habits, const char *resume)
{
    const struct file_role *last = NULL;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count; role++)
        if (role->writes_in_attempt && file_path_is_within(resume, role->path) &&
            (!last || role->order > last->order))
            last = role;
    return last;
}

/* Its node may print no steps, while another that wrote just before does. */
static uint64_t step_of(const struct habits *habits, const struct file_role *last)
{
    uint64_t step = 0;
    for (const struct file_role *role = habits->roles; role < habits->roles + habits->count; role++)
        if (role->order <= last->order || (role->group && role->group == last->group))
            step = MAX(step, role->step);
    return last->step ? last->step : step;
}

static uint64_t next_save(const struct commit_planner *planner)
{
    uint64_t highest = MAX(planner->in_bucket.save, NO_SAVE_YET);
    if (planner->newest)
        highest = MAX(highest, planner->newest->version->save);
    for (size_t i = 0; i < planner->count; i++)
        for (size_t k = 0; k < planner->members[i].report->n_holdings; k++)
            highest = MAX(highest, planner->members[i].report->holdings[k]->version->save);
    return highest + 1;
}

/* With no coordinator, attempts are counted from 1 again whenever every agent has been restarted.
 * With one, a lead that was restarted goes on from its last number. */
static void outrank(const struct commit_planner *planner, Dt__Version *version,
                    const Dt__Version *other)
{
    if (version_compare(version, other) > 0)
        return;
    if (planner->numbers_itself) {
        version->epoch = other->epoch + 1;
    } else if (version->epoch == other->epoch) {
        version->attempt = other->attempt;
        version->sequence = other->sequence + 1;
    }
}

static Dt__Version *number_version(struct commit_planner *planner, const struct draft *draft,
                                   struct pool *pool)
{
    Dt__Version *version = NEW_MESSAGE(pool, version);
    version->epoch = planner->epoch;
    version->attempt = planner->proposal == OF_LEFTOVERS
                           ? MIN(draft->made_in, all_idle_for(planner) - 1)
                           : planner->attempt;
    version->sequence = planner->sequence + 1;
    if (planner->proposal == OF_LEFTOVERS && draft->before &&
        draft->before->version->attempt == version->attempt) /* so that the log's names rise */
        version->sequence = MAX(version->sequence, draft->before->version->sequence + 1);
    outrank(planner, version, &planner->in_bucket);
    for (size_t i = 0; i < planner->count; i++)
        for (size_t k = 0; k < planner->members[i].report->n_holdings; k++)
            outrank(planner, version, planner->members[i].report->holdings[k]->version);
    planner->epoch = version->epoch;
    return version;
}

static void describe_new_save(struct commit_planner *planner, const struct evidence *evidence,
                              Dt__Manifest *manifest)
{
    const struct file_role *last = last_of_save(&planner->habits, manifest->resume);
    manifest->version->save = next_save(planner);
    manifest->version->step = last ? step_of(&planner->habits, last) : 0;
    manifest->is_sure = evidence->is_asked || evidence->is_edited || evidence->has_finished ||
                        (last && (last->group || last->was_renamed));
    manifest->is_proven = false;
    planner->saved_at = last ? last->at : evidence->changed_at;
}

static void describe_save(struct commit_planner *planner, const struct draft *draft,
                          const struct evidence *evidence, bool is_new_save, Dt__Manifest *manifest)
{
    const Dt__Manifest *before = draft->before;
    Dt__Version *version = manifest->version;
    version->save = before && before->version->save ? before->version->save : NO_SAVE_YET;
    version->step = before ? before->version->step : 0;
    manifest->is_sure = before && before->is_sure;
    manifest->is_proven = before && before->is_proven;
    if (is_new_save || (before && !before->version->save))
        describe_new_save(planner, evidence, manifest);
    manifest->is_proven |= evidence->went_on_at > planner->saved_at;
    manifest->is_sure |= manifest->is_proven;
    manifest->steps_wrap = planner->steps.wrap || (before && before->steps_wrap);
    if (manifest->steps_wrap)
        version->step = 0;
}

/* Restarts are forgiven for progress, so a script that only ever redoes its work must show none.
 */
static bool is_progress(struct commit_planner *planner, const Dt__Version *version,
                        const struct evidence *evidence, struct news_in_files in_files)
{
    bool is_further = version->step > planner->highest_saved_step;
    planner->highest_saved_step = MAX(planner->highest_saved_step, version->step);
    if (planner->proposal == OF_LEFTOVERS)
        return false;
    if (version->step)
        return is_further;
    /* With no steps to go by, only a save in the named folder counts, and none made in dying. */
    return *planner->settings->folder && in_files.of_work && !evidence->has_crashed;
}

static int64_t trained_ms(const struct commit_planner *planner, const struct draft *draft,
                          bool has_saved)
{
    int64_t before_ms = draft->before ? draft->before->version->trained_ms : 0;
    if (!has_saved)
        return before_ms;
    if (planner->proposal == OF_LEFTOVERS)
        return before_ms + 1; /* nobody timed it, but it holds more */
    return (planner->base ? planner->base->version->trained_ms : 0) +
           MAX(planner->proposed_time - planner->began_at, 0);
}

static void tell_of_saves_elsewhere(struct commit_planner *planner, const struct draft *draft,
                                    struct planner_news *news, struct pool *pool)
{
    const char *path = layout_newest_save(pool, &draft->files, (struct strings){0});
    if (!*path || planner->has_told_of_saves_elsewhere)
        return;
    planner->has_told_of_saves_elsewhere = true;
    snprintf(planner->note, sizeof planner->note,
             "the --checkpoint-dir holds no save, so --resume-args will not be added; if %.300s is "
             "one, name its folder",
             path);
    news->note = planner->note;
}

Dt__Manifest *version_make(struct commit_planner *planner, const struct draft *draft,
                           const struct evidence *evidence, struct planner_news *news,
                           struct pool *pool)
{
    mark_repeated(&planner->habits, draft);
    Dt__Manifest *manifest = NEW_MESSAGE(pool, manifest);
    manifest->resume = layout_newest_save(pool, &draft->files, planner->layout.named);
    if (!*manifest->resume && planner->settings->n_resume_args)
        tell_of_saves_elsewhere(planner, draft, news, pool);
    struct news_in_files in_files = find_news(draft, manifest->resume);
    bool has_saved = in_files.in_save || (!*manifest->resume && in_files.repeated);
    if (planner->proposal == OF_THIS_ATTEMPT &&
        resume_is_on_trial(planner, evidence, has_saved, news))
        return NULL;
    /* The bucket must learn that the run has succeeded, or the next job would go on from it. */
    bool tells_the_bucket = evidence->has_finished && planner->settings->store && draft->before &&
                            !draft->before->is_finished && !planner->numbers_itself;
    if (!in_files.file_count && evidence->is_asked)
        text_copy(planner->refusal, sizeof planner->refusal, "the job has written no file");
    bool has_news = in_files.any || tells_the_bucket;
    bool has_never_written = !in_files.file_count && !draft->before;
    if (!has_news || has_never_written)
        return NULL;
    manifest->version = number_version(planner, draft, pool);
    manifest->version->trained_ms = trained_ms(planner, draft, in_files.saved);
    manifest->files = draft->files.files;
    manifest->n_files = draft->files.count;
    manifest->is_of_workspace = planner->layout.is_of_workspace;
    manifest->folder = (char *)planner->layout.folder;
    manifest->number = draft->number;
    manifest->start = (Dt__Version *)draft->start;
    manifest->made_in = draft->made_in;
    manifest->job_id = (char *)planner->job_id;
    manifest->owner = planner->settings->owner;
    manifest->is_finished = evidence->has_finished;
    habits_store(&planner->habits, pool, manifest);
    describe_save(planner, draft, evidence, has_saved, manifest);
    if (evidence->is_edited && !*manifest->resume)
        manifest->version->save = NO_SAVE_YET;
    news->has_saved = has_saved;
    news->is_worth_telling = in_files.saved || evidence->is_asked;
    news->is_progress = has_saved && is_progress(planner, manifest->version, evidence, in_files);
    return manifest;
}
