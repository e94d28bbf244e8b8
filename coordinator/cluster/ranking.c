#include "coordinator/cluster/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/machine/distance.h"

/* What is assumed of a job that does not say: an image and some data in, results out. */
#define USUAL_HOURS 4.0
#define IMAGE_GB 10.0
#define LEAST_DATA_GB 10.0
#define RESULTS_GB 5.0
/* And of a host. */
#define MODEST_MBPS 100.0
#define DATA_CENTRE_MBPS 1000.0 /* where offers are kinds of machine, and name no host */
#define MODEST_PRICE_PER_GB 0.01
/* How much more is worth paying for a match, as training goes at the slowest node's pace. */
#define OTHER_GPU_PENALTY 1.3
static const double distance_penalty[] = {
    [SAME_REGION] = 1, [SAME_COUNTRY] = 1.05, [SAME_CONTINENT] = 1.2, [OVERSEAS] = 1.4};

struct ranked {
    struct offer offer;
    double cost, score;
};

static double or_else(double value, double otherwise)
{
    return value >= 0 ? value : otherwise;
}

static double hours_to_move(double gigabytes, double mbps, const struct offer *offer)
{
    double assumed = offer->host ? MODEST_MBPS : DATA_CENTRE_MBPS;
    return gigabytes * 8000 / MAX(or_else(mbps, assumed), 1) / 3600;
}

static double download_gb(const struct offer *offer, const struct requirements *job)
{
    return (offer->has_image ? 0 : IMAGE_GB) + MAX(job->data_gb, LEAST_DATA_GB);
}

static double hours_to_start(const struct offer *offer, const struct requirements *job)
{
    return hours_to_move(download_gb(offer, job), offer->download_mbps, offer);
}

double job_hours(const struct requirements *job)
{
    return job->hours > 0 ? job->hours : USUAL_HOURS;
}

double offer_job_cost(const struct offer *offer, const struct requirements *job)
{
    double hours = job_hours(job);
    double gradients_gb = hours * job->traffic_gb_per_hour;
    hours += hours_to_start(offer, job) + hours_to_move(RESULTS_GB, offer->upload_mbps, offer);
    return hours * offer->price_per_hour +
           (download_gb(offer, job) + gradients_gb) *
               or_else(offer->download_price_per_gb, MODEST_PRICE_PER_GB) +
           (RESULTS_GB + gradients_gb) * or_else(offer->upload_price_per_gb, MODEST_PRICE_PER_GB);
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
        ranked[i].score = ranked[i].cost;
        if (like && (!same(offer->gpu_name, like->gpu_name) || offer->gpus != like->gpus))
            ranked[i].score *= OTHER_GPU_PENALTY;
        if (like)
            ranked[i].score *= distance_penalty[offers_distance(offer, like)];
    }
    qsort(ranked, total, sizeof *ranked, compare_scores);
    double sum = 0;
    for (size_t taken = 0, at = 0; taken < count && at < total; taken++) {
        sum += ranked[at].score;
        at += !ranked[at].offer.provider->offers_repeat;
    }
    return sum;
}

static bool share_host(const struct offer *one, const struct offer *other)
{
    return one->provider == other->provider && same(one->host, other->host);
}

/* A host's offers overlap: it lists the same GPUs singly and together. */
static size_t keep_best_of_each_host(struct ranked *ranked, size_t total)
{
    sort_around(ranked, total, 0, NULL);
    size_t kept = 0;
    for (size_t i = 0; i < total; i++) {
        size_t earlier = 0;
        while (earlier < kept && !share_host(&ranked[earlier].offer, &ranked[i].offer))
            earlier++;
        if (earlier == kept)
            ranked[kept++] = ranked[i];
    }
    return kept;
}

static struct ranked *price_all(struct pool *pool, const struct offers *offers,
                                const struct requirements *job, double waiting_price)
{
    struct ranked *ranked = POOL_NEW(pool, struct ranked, offers->count + 1);
    for (size_t i = 0; i < offers->count; i++) {
        const struct offer *offer = &offers->items[i];
        ranked[i].offer = *offer;
        ranked[i].cost = offer_job_cost(offer, job) + waiting_price * hours_to_start(offer, job);
    }
    return ranked;
}

void offers_sort_by_job_cost(struct offers *offers, const struct requirements *job)
{
    AUTO(pool_free) struct pool pool = {0};
    struct ranked *ranked = price_all(&pool, offers, job, 0);
    sort_around(ranked, offers->count, 0, NULL);
    for (size_t i = 0; i < offers->count; i++)
        offers->items[i] = ranked[i].offer;
}

void offers_rank(struct offers *offers, size_t count, const struct requirements *job,
                 struct company company)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct offer *like = company.like;
    struct ranked *ranked = price_all(&pool, offers, job, company.price_per_hour);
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
