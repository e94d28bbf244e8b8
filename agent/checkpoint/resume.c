/* Which version an attempt starts from, and whether the script did resume from it.
 *
 * After one death on loading the save before is tried. If that dies too, the saves are not to
 * blame: a run that has little to lose starts from nothing, and after that the newest is used. */
#include "agent/checkpoint/planner_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "lib/checkpoint/save_choice.h"
#include "lib/checkpoint/save_layout.h"

#define LOADING_MS MINUTES(5)          /* for a script that shows no steps */
#define LONGEST_LOADING_MS MINUTES(60) /* for one that does */
#define LITTLE_WORK_MS MINUTES(10)
#define EARLIER_AWAITED_MS MINUTES(1) /* until it has begun to arrive */
#define UNUSED_PREFIX "not-resumed-step-"

enum {
    LEAST_STEPS_LOST = 10
};

const Dt__Version *resume_target(const struct commit_planner *planner)
{
    const Dt__Version *newest = newest_complete(planner, NULL);
    if (planner->load_deaths == 1) {
        const Dt__Version *earlier = newest_complete(planner, &planner->suspect);
        /* A save that is known to be whole is given up only for another, never for nothing. */
        bool goes_back = version_has_save(earlier) || !planner->is_suspect_sure;
        return goes_back ? earlier : newest;
    }
    bool starts_over = planner->load_deaths == 2 && planner->may_start_over;
    return starts_over ? NULL : newest;
}

const Dt__Version *resume_lacks(const struct commit_planner *planner)
{
    if (planner->load_deaths != 1 || newest_complete(planner, &planner->suspect))
        return NULL;
    const Dt__Version *offers[] = {&planner->earlier_in_bucket, planner->settings->earlier};
    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        bool is_expected = planner->now - planner->suspected_at < EARLIER_AWAITED_MS ||
                           member_holding(planner->members, offers[i]);
        bool is_earlier_save = version_has_save(offers[i]) &&
                               version_compare(offers[i], &planner->suspect) < 0 &&
                               !version_same_save(offers[i], &planner->suspect);
        if (is_earlier_save && is_expected)
            return offers[i];
    }
    return NULL;
}

static int64_t unkept_ms(const struct commit_planner *planner, const Dt__CheckpointReport *report)
{
    const Dt__Version *newest = newest_complete(planner, NULL);
    bool is_kept_now = version_has_save(newest) && newest->save > report->last_kept_save;
    return is_kept_now ? 0 : report->unkept_ms;
}

/* The member whose files are all that the job has, or NULL if several have their own. */
static const Dt__CheckpointReport *only_holder(const struct commit_planner *planner)
{
    const Dt__CheckpointReport *holder = NULL;
    for (size_t i = 0; i < planner->count; i++) {
        const Dt__CheckpointReport *report = planner->members[i].report;
        if (report->shares_folder)
            continue;
        if (holder)
            return NULL;
        holder = report;
    }
    return holder;
}

/* Going back to a version would undo all that a node with a full disk has done since. */
const Dt__CheckpointReport *resume_in_place_of(const struct commit_planner *planner)
{
    const Dt__CheckpointReport *holder = only_holder(planner);
    if (!holder || !*holder->problem)
        return NULL;
    bool has_more_than_versions =
        unkept_ms(planner, holder) > 0 || !version_has_save(newest_complete(planner, NULL));
    return has_more_than_versions ? holder : NULL;
}

const char *resume_first_problem(const struct commit_planner *planner)
{
    for (size_t i = 0; i < planner->count; i++)
        if (*planner->members[i].report->problem)
            return planner->members[i].report->problem;
    return NULL;
}

/* One node that cannot copy its files holds up every version. With files as they are, ranks would
 * start from different saves, so all go back to a version, unless that gives up much work. */
const Dt__CheckpointReport *resume_stranded_by(const struct commit_planner *planner)
{
    if (only_holder(planner) || !resume_first_problem(planner))
        return NULL;
    for (size_t i = 0; i < planner->count; i++)
        if (unkept_ms(planner, planner->members[i].report) >= LITTLE_WORK_MS)
            return planner->members[i].report;
    return NULL;
}

static void note_load_death(struct commit_planner *planner, struct planner_news *news)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__Manifest *base = planner->base;
    if (planner->load_deaths++ == 0) {
        version_set(&planner->suspect, base->version);
        /* The user's own --resume-from, or hand-made folder, is never passed over. */
        bool is_given = !base->version->attempt;
        planner->is_suspect_sure = is_given || (base->is_sure && version_has_save(base->version));
        planner->may_start_over = !is_given && base->version->trained_ms < LITTLE_WORK_MS;
        planner->suspected_at = planner->now;
    }
    const Dt__Version *next = resume_lacks(planner);
    if (!next)
        next = resume_target(planner);
    if (!base || version_same_save(next, base->version))
        return;
    snprintf(
        planner->note, sizeof planner->note,
        "attempt %u died before it had trained on from checkpoint %s, so any next one starts from "
        "%s%s",
        planner->attempt, version_name(&pool, base->version), next ? "checkpoint " : "nothing",
        next ? version_name(&pool, next) : "");
    news->note = planner->note;
}

/* Early in a run, the start of a save may not be known for one yet. */
static bool may_be_to_blame(const Dt__Manifest *base)
{
    bool has_saved_files = false;
    for (size_t i = 0; base && i < base->n_files; i++)
        has_saved_files |= base->files[i]->kind == DT__FILE_KIND__FILE_REGULAR &&
                           !base->files[i]->use && !name_is_settings(base->files[i]->path);
    return base && (version_has_save(base->version) ||
                    (has_saved_files && base->version->trained_ms < LITTLE_WORK_MS));
}

/* In a run that has shown no step, the first save may be data that the script has prepared. A
 * script that writes that anew, and then dies of its --resume-args, has not trained. */
static bool may_be_prepared_data(const struct commit_planner *planner)
{
    const Dt__Manifest *base = planner->base;
    if (!base || !*base->resume || !planner->settings->n_resume_args || *planner->settings->folder)
        return false;
    bool has_a_model = false;
    for (size_t i = 0; i < base->n_files; i++)
        has_a_model |= format_holds_a_model(base->files[i]->format) &&
                       file_path_is_within(base->resume, file_own_path(base->files[i]));
    return !has_a_model && !base->is_sure && !base->version->step &&
           base->version->trained_ms < LITTLE_WORK_MS;
}

bool resume_is_on_trial(struct commit_planner *planner, const struct evidence *evidence,
                        bool has_saved, struct planner_news *news)
{
    const Dt__Manifest *base = planner->base;
    bool is_over = evidence->seen_until == NEVER;
    int64_t loading_ms = base && base->version->step ? LONGEST_LOADING_MS : LOADING_MS;
    bool has_saved_work = (has_saved || planner->saved_at) && !may_be_prepared_data(planner);
    bool has_trained = evidence->steps >= 2 || has_saved_work || evidence->is_asked ||
                       evidence->has_finished || planner->now - planner->began_at >= loading_ms;
    if (has_trained) {
        planner->load_deaths = 0;
        return false;
    }
    bool was_resumed = planner->load_deaths || may_be_to_blame(base);
    bool has_died = is_over && evidence->has_crashed && was_resumed;
    if (has_died)
        note_load_death(planner, news);
    return has_died || planner->load_deaths;
}

/* A progress bar may show 0 before it jumps to the restored step. */
bool planner_hear_steps(struct commit_planner *planner, struct steps steps)
{
    planner->steps = steps;
    uint64_t restored = planner->base ? planner->base->version->step : 0;
    if (!steps.latest || planner->has_judged_steps)
        return false;
    if (!planner->first_step || steps.latest <= planner->first_step) {
        planner->first_step = steps.latest;
        return false;
    }
    planner->has_judged_steps = true;
    planner->has_started_over = planner->first_step < restored / 2 &&
                                restored - planner->first_step >= LEAST_STEPS_LOST &&
                                steps.latest < restored;
    return planner->has_started_over;
}

static uint64_t step_of_unused(const Dt__File *file)
{
    const char *number = file->aside ? text_after(file->path, UNUSED_PREFIX) : NULL;
    return number ? strtoull(number, NULL, 10) : 0;
}

/* Of several such saves only the one that got furthest is kept, or they would fill the disk. */
void resume_keep_unused_save(const struct commit_planner *planner, struct file_list *files,
                             struct pool *pool)
{
    const Dt__Manifest *base = planner->base;
    if (!planner->has_started_over)
        return;
    struct file_list kept = {0}, save = manifest_save(pool, base);
    for (size_t i = 0; i < files->count; i++) {
        if (step_of_unused(files->files[i]) >= base->version->step)
            return;
        if (!step_of_unused(files->files[i]))
            file_list_add(pool, &kept, files->files[i]);
    }
    for (size_t i = 0; i < save.count; i++) {
        Dt__File *file = pool_copy(pool, save.files[i], sizeof *file);
        file->path = pool_printf(pool, UNUSED_PREFIX "%llu/%s",
                                 (unsigned long long)base->version->step, file->path);
        file->aside = DT__ASIDE__ASIDE_SPARE;
        file->writer = UINT32_MAX;
        file_list_add(pool, &kept, file);
    }
    file_list_sort(&kept);
    *files = kept;
}
