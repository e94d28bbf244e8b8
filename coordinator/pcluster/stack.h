/* The CloudFormation stack behind a cluster: its state, what it waits for, and why it failed. */
#pragma once

#include "coordinator/pcluster/tool.h"

/* The texts are NULL where pcluster gives none. */
struct stack {
    const char *status; /* such as CREATE_IN_PROGRESS; DELETE_COMPLETE if there is no cluster */
    const char *fleet, *failure;
    const char *head_type, *head_state, *head_address;
};

bool stack_is_gone(const struct stack *stack);
bool stack_is_changing(const struct stack *stack);
bool stack_is_usable(const struct stack *stack);

int stack_describe(const struct pcluster *pcluster, struct stack *stack, struct dt_err *err);
/* Describes it until it has stopped changing, and says what it waits for. */
int stack_await(const struct pcluster *pcluster, int64_t deadline, struct stack *stack,
                struct dt_err *err);
/* The rest only add detail, so they give nothing if pcluster fails. */
const char *stack_pending(const struct pcluster *pcluster);
/* CloudFormation's reasons for a status such as CREATE_FAILED, earliest first. */
struct strings stack_reasons(const struct pcluster *pcluster, const char *status);
