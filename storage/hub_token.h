/* The user's token for the Hub, found as huggingface_hub finds it. */
#pragma once

#include "common/pool.h"

#define HUB_URL "https://huggingface.co"

struct hub_token {
    const char *text; /* "" if there is none */
    bool has_run_out; /* and could not be renewed, so there is none */
    bool is_not_utf8; /* its file, so there is none */
};

/* Renews one from a browser's login that is about to end, and saves the new one in its place. */
struct hub_token hub_token_find(struct pool *pool, const char *endpoint);
