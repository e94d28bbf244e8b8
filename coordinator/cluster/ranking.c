#include "coordinator/cluster/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

/* The run that offers are compared by: an image and some data in, results out. */
#define RUN_HOURS 4.0
#define DOWNLOAD_GB 20.0
#define UPLOAD_GB 5.0
/* What is assumed of a host that does not say. */
#define MODEST_MBPS 100.0
#define MODEST_PRICE_PER_GB 0.01
/* How much more is worth paying for a match, as training goes at the slowest node's pace. */
#define OTHER_GPU_PENALTY 1.3
#define OTHER_REGION_PENALTY 1.2

struct ranked {
    struct offer offer;
    double score;
};

static double or_else(double value, double otherwise)
{
    return value >= 0 ? value : otherwise;
}

static double hours_to_move(double gigabytes, double mbps)
{
    return gigabytes * 8000 / MAX(or_else(mbps, MODEST_MBPS), 1) / 3600;
}

static double cost_of_a_run(const struct offer *offer)
{
    double hours = RUN_HOURS + hours_to_move(DOWNLOAD_GB, offer->download_mbps) +
                   hours_to_move(UPLOAD_GB, offer->upload_mbps);
    return hours * offer->price_per_hour +
           DOWNLOAD_GB * or_else(offer->download_price_per_gb, MODEST_PRICE_PER_GB) +
           UPLOAD_GB * or_else(offer->upload_price_per_gb, MODEST_PRICE_PER_GB);
}

static bool same(const char *left, const char *right)
{
    return left && right && text_equal(left, right);
}

static int compare_scores(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score) - (a->score < b->score)
                                : strcmp(a->offer.id, b->offer.id);
}

/* Returns the score of the best `count`. */
static double sort_around(struct ranked *ranked, size_t total, size_t count,
                          const struct offer *like)
{
    for (size_t i = 0; i < total; i++) {
        const struct offer *offer = &ranked[i].offer;
        ranked[i].score = cost_of_a_run(offer);
        if (like && (!same(offer->gpu_name, like->gpu_name) || offer->gpus != like->gpus))
            ranked[i].score *= OTHER_GPU_PENALTY;
        if (like && !same(offer->region, like->region))
            ranked[i].score *= OTHER_REGION_PENALTY;
    }
    qsort(ranked, total, sizeof *ranked, compare_scores);
    double sum = 0;
    for (size_t i = 0; i < MIN(count, total); i++)
        sum += ranked[i].score;
    return sum;
}

/* A host's offers overlap: it lists the same GPUs singly and together. */
static size_t keep_best_of_each_host(struct ranked *ranked, size_t total)
{
    sort_around(ranked, total, 0, NULL);
    size_t kept = 0;
    for (size_t i = 0; i < total; i++) {
        size_t earlier = 0;
        while (earlier < kept && !same(ranked[earlier].offer.host, ranked[i].offer.host))
            earlier++;
        if (earlier == kept)
            ranked[kept++] = ranked[i];
    }
    return kept;
}

void offers_rank(struct offers *offers, size_t count, const struct offer *like)
{
    AUTO(pool_free) struct pool pool = {0};
    struct ranked *ranked = POOL_NEW(&pool, struct ranked, offers->count + 1);
    for (size_t i = 0; i < offers->count; i++)
        ranked[i].offer = offers->items[i];
    size_t total = keep_best_of_each_host(ranked, offers->count);

    double best = INFINITY;
    for (size_t i = 0, candidates = !like && count > 1 ? offers->count : 0; i < candidates; i++) {
        double score = sort_around(ranked, total, count, &offers->items[i]);
        like = score < best ? &offers->items[i] : like;
        best = MIN(best, score);
    }
    sort_around(ranked, total, count, like);
    for (size_t i = 0; i < total; i++)
        offers->items[i] = ranked[i].offer;
    offers->count = total;
}
