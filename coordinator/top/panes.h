/* The parts of `top`, each drawn from a live view's JSON. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/top/screen.h"

struct pane {
    struct pool *pool;
    int row, rows; /* with its heading */
};

int count_summary_rows(const cJSON *view);
void draw_summary(struct pane pane, const cJSON *view, const cJSON *losses);
int count_gpu_rows(const cJSON *view);
void draw_gpus(struct pane pane, const cJSON *view, int first);
void draw_events(struct pane pane, const cJSON *events);
void draw_log(struct pane pane, const cJSON *lines, const char *scrolled);

/* trials.c */
void draw_trial_counts(struct pane pane, const cJSON *view);
void draw_trials(struct pane pane, const cJSON *trials, int first);

/* For the panes themselves. The first returns the column after the text. */
int put(int row, int column, enum ink ink, const char *text);
void put_heading(struct pane pane, const char *text, const char *right);
