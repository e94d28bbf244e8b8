/* Step, loss and rate, picked out of what a script prints anyway. No I/O. */
#pragma once

#include "lib/job/metric.h"

enum {
    FIGURES_LINE_LIMIT = 1024 /* the rest of a line is not looked at */
};

/* Unknown numbers are NaN. */
struct figures {
    double step, total, loss, rate;
    bool has_loss; /* which may itself be NaN */
    double validation_loss;
    bool has_validation_loss;
    char rate_unit[16]; /* "it", "samples" or "tokens" */
    double values[METRIC_LIMIT];
};

/* Once a script has printed one of these, those above it are passed over. */
enum loss_name {
    NO_LOSS,
    AVERAGE_LOSS, /* such as train_loss */
    WHOLE_LOSS,   /* such as total_loss */
    PLAIN_LOSS
};

struct figure_reader {
    struct figures figures;
    struct metric metrics[METRIC_LIMIT];
    size_t metric_count;
    bool counts_steps; /* so bars are passed over */
    bool steps_wrap;   /* they may begin again with each epoch, though none has yet */
    enum loss_name loss_name;
    bool has_validated; /* so a loss on the test set is passed over */
    double bar_done, bar_total;
    bool is_in_shorter_bar, has_second_phase; /* after that one has ended */
    struct bad_loss {
        bool is_seen;
        double loss, step;
    } bad; /* the first that was not finite in the last text, whatever followed it */
};

/* `metrics` are as given to --metric. Those named step, total and loss replace the usual ways. */
void figure_reader_open(struct figure_reader *reader, char *const *metrics, size_t count);
void figure_reader_close(struct figure_reader *reader);
/* Lines end in \n or \r. Returns whether they held any figure. */
bool figure_reader_take(struct figure_reader *reader, const char *text, size_t size);
/* The same for an evaluation, whose steps and losses are not the training's. */
bool figure_reader_take_results(struct figure_reader *reader, const char *text, size_t size);
