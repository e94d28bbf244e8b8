#include "lib/job/growth.h"

#include "common/clock.h"

#define JUST_SAVED_MS SECONDS(10) /* so that the moment is not missed between two looks */

bool growth_is_due(struct save_rhythm saves, size_t members, size_t added)
{
    bool is_overdue = saves.unsaved_ms >= saves.every_ms + saves.every_ms / 2;
    double lost_now = (double)saves.unsaved_ms * (double)members;
    double lost_by_waiting = (double)(saves.every_ms - saves.unsaved_ms) * (double)added;
    return is_overdue || saves.unsaved_ms <= JUST_SAVED_MS || lost_now <= lost_by_waiting;
}

bool policy_is_elastic(const Dt__Policy *policy)
{
    return policy && policy->n_slots > policy->least_nodes;
}

bool job_spec_is_elastic(const Dt__JobSpec *spec)
{
    return spec->launcher && spec->launcher->is_elastic;
}
