/* Shared by the files of the vast provider. */
#pragma once

#include "coordinator/providers/vast/api.h"

/* The agent's ports inside the container. vast.ai maps each to a random one outside. */
#define VAST_CALL_PORT "7070"
#define VAST_STREAM_PORT "7071"

/* One PyTorch release in two builds: the older CUDA runs on more hosts, but not on Blackwell. */
#define DEFAULT_IMAGE "pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime"
#define BLACKWELL_IMAGE "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"

/* filters.c */
int vast_build_filters(struct provider *provider, const struct requirements *requirements,
                       cJSON *filters, struct dt_err *err);
double vast_cuda_needed(const char *image);
double vast_disk_wanted(const struct requirements *requirements);

/* offers.c */
int vast_search(struct provider *provider, const struct requirements *requirements,
                struct offers *out, struct dt_err *err);
/* A margin over the floor, within `max_price` unless that is 0. */
double vast_bid_for(double floor_bid, double max_price, double disk_price);
/* The fields that offers and instances share. */
struct offer vast_read_terms(struct pool *pool, const cJSON *row);
/* A row's id as text, or NULL. */
const char *vast_read_id(struct pool *pool, const cJSON *row, const char *key);

/* image.c */
/* Fails only for an image that no host could pull. */
int vast_check_image(const char *image, struct dt_err *err);

/* instances.c */
int vast_list(struct provider *provider, struct machines *out, struct dt_err *err);
char *vast_label(struct pool *pool, struct slot slot, bool used);

/* container.c */
/* Adds "env" and "onstart" to a request to create an instance. */
void vast_furnish(cJSON *request, const char *public_key, const struct slot *slot);
/* Fills in how to start the agent there. */
void vast_describe_agent(struct pool *pool, struct machine *machine);
/* What vast_furnish() was given. */
struct requirements vast_read_successor(struct pool *pool, const cJSON *row);
