/* Finding out whether the job needs the mesh, and saying what was chosen. */
#include "agent/job/internal.h"

void job_probe(struct job *job)
{
    monitor_lock(&job->lock);
    struct address master = job->master_address;
    monitor_unlock(&job->lock);
    struct dt_err err;
    bool is_open = mesh_probe(job->mesh, &master, &err) == 0;
    job_post(job,
             (struct member_event){.kind = MEMBER_PROBED, .blocked = is_open ? NULL : err.msg});
}

const char *job_network_name(const struct job *job)
{
    if (!job->member.report.started)
        return "";
    if (!job->run_order.mesh)
        return "plain";
    return job->spec->mesh_in_clear ? "mesh-unencrypted" : "mesh";
}

void job_announce_network(struct job *job)
{
    const char *mesh = job->spec->mesh_in_clear ? "the mesh, unencrypted" : "the mesh, encrypted";
    const struct member_state *blocked = lead_blocked_member(&job->lead);
    if (blocked)
        spool_note(job->spool, "network: %s, because node %u cannot reach %s", mesh, blocked->node,
                   blocked->report.blocked);
    else if (job->lead.order.mesh)
        spool_note(job->spool, "network: %s", mesh);
    else if (job->lead.order.probe)
        spool_note(job->spool, "network: plain, because the nodes reach each other on any port");
}
