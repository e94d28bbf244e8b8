#include "proto/job_state.h"

#include "common/text.h"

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

int job_spec_set_mesh(Dt__JobSpec *spec, const char *mode, const char *encrypt, struct dt_err *err)
{
    if (!mode || text_equal(mode, "auto"))
        spec->mesh = DT__MESH_MODE__MESH_AUTO;
    else if (text_equal(mode, "on") || text_equal(mode, "off"))
        spec->mesh = text_equal(mode, "on") ? DT__MESH_MODE__MESH_ON : DT__MESH_MODE__MESH_OFF;
    else
        return dt_fail(err, DT_EUSAGE, NULL, "--mesh takes auto, on or off, not '%s'", mode);
    spec->mesh_in_clear = encrypt && text_equal(encrypt, "off");
    if (encrypt && !spec->mesh_in_clear && !text_equal(encrypt, "on"))
        return dt_fail(err, DT_EUSAGE, NULL, "--mesh-encrypt takes on or off, not '%s'", encrypt);
    return 0;
}
