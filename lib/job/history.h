/* A job's curves, of a bounded size however long it runs. For one thread at a time. */
#pragma once

#include "proto/message.h"

enum {
    HISTORY_LIMIT = 2048
};

/* Unknown numbers are NaN. */
struct sample {
    int64_t time_ms; /* on the holder's wall clock */
    uint32_t attempt;
    double step, loss, gpu_load;
    double validation_loss, score; /* the latest, so that thinning loses none that has lasted */
    double dollars;
};

/* Start from {0}. When it is full, every other sample goes, and later ones are spaced as widely. */
struct history {
    struct sample *samples;
    size_t count;
    int64_t spacing_ms;
};

/* The newest is always kept, until a newer one comes. */
void history_add(struct history *history, struct sample sample);
void history_free(struct history *history);

enum history_times {
    AS_STORED,
    AS_AGES /* for another machine */
};

Dt__History *history_to_wire(struct pool *pool, const struct history *history,
                             enum history_times times);
/* Replaces the contents. */
void history_from_wire(struct history *history, const Dt__History *wire, enum history_times times);
