#include "lib/job/job_state.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "lib/files/file_list.h"

const char *job_state_name(Dt__JobState state)
{
    static const char *const names[] = {"unknown",  "preparing", "waiting", "running", "restarting",
                                        "stopping", "succeeded", "failed",  "stopped"};
    return names[(size_t)state < COUNT_OF(names) ? state : 0];
}

bool job_state_is_final(Dt__JobState state)
{
    return state == DT__JOB_STATE__JOB_SUCCEEDED || state == DT__JOB_STATE__JOB_FAILED ||
           state == DT__JOB_STATE__JOB_STOPPED;
}

int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right)
{
    if (!left || !right)
        return !!left - !!right;
    if (left->counter != right->counter)
        return left->counter < right->counter ? -1 : 1;
    return (left->nonce > right->nonce) - (left->nonce < right->nonce);
}

bool job_spec_owns_machine(const Dt__JobSpec *spec)
{
    return spec->is_rented && !spec->is_on_own_host;
}

bool job_spec_is_barrier_only(const Dt__JobSpec *spec)
{
    return spec->standalone && spec->mesh == DT__MESH_MODE__MESH_UNASKED;
}

const char *job_run_id(const Dt__JobSpec *spec)
{
    return spec->policy ? spec->policy->run_id : spec->id;
}

const char *command_script(char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if ((text_ends_with(words[i], ".py") || text_ends_with(words[i], ".sh")) &&
            !strpbrk(words[i], " \n="))
            return words[i];
    return "";
}

bool checkpoint_settings_are_sound(const Dt__JobSpec *spec)
{
    const Dt__CheckpointSettings *settings = spec->checkpoints;
    for (size_t i = 0; settings && !spec->standalone && i <= settings->n_more_folders; i++) {
        const char *folder = i ? settings->more_folders[i - 1] : settings->folder;
        if ((i || *folder) && !text_equal(folder, ".") && !file_path_is_safe(folder))
            return false;
    }
    return !settings || (settings->keep && (!spec->standalone || *settings->folder));
}

double progress_figure(const Dt__Progress *progress, const char *name)
{
    if (!progress)
        return NAN;
    if (text_equal(name, "step"))
        return progress->step;
    if (text_equal(name, "loss"))
        return progress->has_loss ? progress->loss : NAN;
    if (text_equal(name, "val_loss"))
        return progress->has_validation_loss ? progress->validation_loss : NAN;
    for (size_t i = 0; i < progress->n_metrics; i++)
        if (text_equal(progress->metrics[i]->name, name))
            return progress->metrics[i]->value;
    return NAN;
}

bool progress_has_step(const Dt__Progress *progress)
{
    return progress && (progress->has_loss || progress->step >= 1);
}
