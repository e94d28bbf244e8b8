/* The one rule by which `rent`, `launch` and a replacement judge a host, and remember it. */
#pragma once

#include "coordinator/machine/provider.h"

/* Whose fault it is that a machine was of no use. */
enum blame {
    BLAME_UNSURE, /* its host is passed over for a while, by this command alone */
    BLAME_HOST,   /* this laptop avoids it for two weeks */
    BLAME_JOB     /* its image, data or setup, which would fail on the next machine too */
};

/* Of a machine that has never answered. Start from {0}. */
struct silence {
    int64_t since;       /* in any way that may pass */
    int64_t total_since; /* without so much as a refusal */
};

/* Call after each try to reach such a machine. Returns why its host is bad, or NULL. */
const char *host_judge_silence(struct silence *silence, const struct machine *machine,
                               enum dt_code last_call, int64_t node_timeout_ms);
/* As far as its state says. */
enum blame host_blame(const struct machine *machine);

/* For the main thread alone. */
void bad_hosts_add(const struct machine *machine, enum blame blame, const char *why);
void bad_hosts_drop(struct offers *offers);
