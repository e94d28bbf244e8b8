/* Shared by the files of the vast provider. */
#pragma once

#include "coordinator/providers/vast/api.h"

/* The agent's ports inside the container. vast.ai maps each to a random one outside. */
#define VAST_CALL_PORT "7070"
#define VAST_STREAM_PORT "7071"

/* filters.c */
int vast_build_filters(struct provider *provider, const struct requirements *requirements,
                       cJSON *filters, struct dt_err *err);

/* offers.c */
int vast_search(struct provider *provider, const struct requirements *requirements,
                struct offers *out, struct dt_err *err);
/* A margin over the floor, within `max_price` unless that is 0. */
double vast_bid_for(double floor_bid, double max_price, double disk_price);
/* The fields that offers and instances share. */
struct offer vast_read_terms(struct pool *pool, const cJSON *row);
/* A row's id as text, or NULL. */
const char *vast_read_id(struct pool *pool, const cJSON *row, const char *key);

/* instances.c */
int vast_list(struct provider *provider, struct machines *out, struct dt_err *err);

/* container.c */
/* Adds "env" and "onstart" to a request to create an instance. */
void vast_furnish(cJSON *request, const char *public_key, const struct slot *slot);
/* Fills in how to start the agent there. */
void vast_describe_agent(struct pool *pool, struct machine *machine);
/* What vast_furnish() was given. */
struct requirements vast_read_successor(struct pool *pool, const cJSON *row);
