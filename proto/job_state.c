#include "proto/job_state.h"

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
