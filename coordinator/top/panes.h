/* The parts of `top`, each drawn from a live view's JSON. */
#pragma once

#include "coordinator/base/json.h"

struct pane {
    struct pool *pool;
    int row, rows; /* with its heading */
};

int count_summary_rows(const cJSON *view);
void draw_summary(struct pane pane, const cJSON *view, const cJSON *losses);
int count_gpu_rows(const cJSON *view);
void draw_gpus(struct pane pane, const cJSON *view, int first);
void draw_events(struct pane pane, const cJSON *events);
void draw_log(struct pane pane, const cJSON *lines);
