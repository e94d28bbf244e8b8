/* Shared by the files of this folder. A step runs on a thread of its own, while the call's thread
 * shows life and learns whether the owner has gone. */
#pragma once

#include "agent/check/check.h"

struct check {
    struct local_node *node;
    struct pool pool;
    struct mesh *mesh;
    struct local_node_view view;
    struct strings given;          /* by --env */
    struct strings nccl_libraries; /* to try, in order */
    struct wakeup abandoned;

    const Dt__CheckStep *step;
    Dt__CheckResult *result;
};

void check_machine(struct check *check);    /* machine.c */
void check_gpus(struct check *check);       /* nccl.c */
void check_all_reduce(struct check *check); /* nccl.c */
