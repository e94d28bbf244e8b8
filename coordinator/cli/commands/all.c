#include "coordinator/cli/commands/all.h"

extern const struct command search_command, rent_command, deploy_command, ps_command, run_command,
    wait_command, ssh_command, fetch_command, destroy_command, check_command, doctor_command,
    supervise_command, events_command, cost_command, jobs_command, top_command, serve_command,
    forward_command, data_command, init_command, image_command, opctl_command, aws_command,
    pcluster_command, runs_command, resume_command, sweep_command;

const struct command *const all_commands[] = {
    &launch_command,    &sweep_command,  &runs_command,     &resume_command,
    &supervise_command, &events_command, &cost_command,     &search_command,
    &rent_command,      &status_command, &check_command,    &deploy_command,
    &ps_command,        &logs_command,   &run_command,      &wait_command,
    &stop_command,      &ssh_command,    &fetch_command,    &destroy_command,
    &top_command,       &serve_command,  &forward_command,  &jobs_command,
    &doctor_command,    &data_command,   &init_command,     &image_command,
    &opctl_command,     &aws_command,    &pcluster_command, NULL,
};
