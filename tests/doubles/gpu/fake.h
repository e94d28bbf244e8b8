/* What the stand-ins for NVIDIA's libraries agree on. ../gpu_libraries.py builds them. */
#ifndef DTRAIN_TESTS_DOUBLES_GPU_FAKE_H
#define DTRAIN_TESTS_DOUBLES_GPU_FAKE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GPU_COUNT 8
#define COMPUTE_MAJOR 8
#define COMPUTE_MINOR 9
/* Takes the GPU's number. The domain is one that no real device in /sys should have. */
#define BUS_ID_FORMAT "0fa0:%02x:00.0"

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* FAKE_GPU_FAULT is "NAME" for every process that sees it, or "NAME:RANK" for one NCCL rank. */
static inline bool has_fault(const char *name, int rank)
{
    const char *fault = getenv("FAKE_GPU_FAULT");
    char for_rank[64];

    snprintf(for_rank, sizeof for_rank, "%s:%d", name, rank);
    return fault && (strcmp(fault, name) == 0 || strcmp(fault, for_rank) == 0);
}

#endif
