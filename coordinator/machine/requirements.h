/* What the user asked to rent. */
#pragma once

#include "lib/settings/settings.h"

/* Zero or NULL where nothing was asked. */
struct requirements {
    int64_t count;
    struct strings names; /* offers' ids, hosts, or the words of a query */
    const char *ssh_key;
    const char *providers; /* to rent from, as "vast,runpod" */

    const char *gpu_name, *region, *image;
    int64_t gpus;
    double vram_gb, max_price, min_reliability, disk_gb;
    bool spot;
    double bid;
    double hours;      /* the longest that its job may run */
    bool keeps_disk;   /* when it ends its own billing, it stops and uses no bucket */
    bool is_for_price; /* nothing will be rented, and the cheapest offer is enough */

    /* What each node moves, by which offers are compared. */
    double data_gb, traffic_gb_per_hour;

    /* The most that its run may rent, where no host can change that. 0 outside a run. */
    int64_t run_slots;
    double run_on_demand_limit;
};

struct requirements requirements_from_settings(struct pool *pool, const struct settings *settings);

/* Whether `names` are particular offers or hosts, for which no other will do. */
bool requirements_are_by_name(const struct requirements *requirements, bool provider_bills);

/* As letters, digits, '-' and '_', for keeping with a machine. The count and the SSH key are left
 * out, and what cannot be read decodes as no requirements. */
char *requirements_encode(struct pool *pool, const struct requirements *requirements);
struct requirements requirements_decode(struct pool *pool, const char *encoded);
