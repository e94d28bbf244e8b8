/* A source of machines. Each provider is one constant table, and its API stays behind it. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

enum machine_state {
    MACHINE_RUNNING,
    MACHINE_BOOTING,
    MACHINE_STOPPED,
    MACHINE_OFFLINE,
    MACHINE_BROKEN, /* it will never come up */
};

struct ssh_route {
    const char *host;
    int port; /* 0: as the user's SSH configuration has it */
};

struct machine {
    const struct provider_ops *provider;
    const char *id;
    const char *cluster; /* NULL if it is not dtrain's */
    uint32_t index;
    enum machine_state state;
    const char *detail;    /* the provider's own words about the state, or NULL */
    double price_per_hour; /* NaN if unknown */
    bool used;             /* a job may have run on it */

    /* With no routes it is this very machine. All but the routes may be NULL. */
    struct ssh_route ssh_routes[2];
    size_t ssh_route_count;
    const char *ssh_user, *ssh_key;
    const char *known_hosts; /* where its host key is pinned */

    /* On the machine; a relative path starts at the user's home. */
    const char *agent_path, *state_folder;
    struct strings agent_flags;
};

struct machines {
    struct machine *items;
    size_t count;
};

/* What the user asked to rent. */
struct want {
    int64_t count; /* -1 if not given */
    struct strings names;
    const char *ssh_key;
};

struct offer {
    const char *id;
};

struct offers {
    struct offer *items;
    size_t count;
};

struct provider {
    const struct provider_ops *ops;
    struct pool *pool; /* owns all that the provider returns */
};

struct provider_ops {
    const char *name;
    bool destroy_keeps_files; /* the machines are the user's own */

    /* Best first. */
    int (*search)(struct provider *, const struct want *, struct offers *out, struct dt_err *);
    /* The machine is then in the listing as number `index` of `cluster`. */
    int (*create)(struct provider *, const struct want *, const struct offer *, const char *cluster,
                  uint32_t index, struct dt_err *);
    /* The machines of every cluster. A failure is an error, never a shorter list. */
    int (*list)(struct provider *, struct machines *out, struct dt_err *);

    /* These three may be called from several threads at once. Gone already is fine. */
    int (*destroy)(struct provider *, const struct machine *, struct dt_err *);
    /* Frees the GPUs and keeps the disk. */
    int (*stop)(struct provider *, const struct machine *, struct dt_err *);
    /* Drops a machine that could not be destroyed. NULL where that would hide a bill. */
    int (*abandon)(struct provider *, const struct machine *, struct dt_err *);
};

/* Ends with NULL. The first is the default. */
extern const struct provider_ops *const all_providers[];

const struct provider_ops *provider_find(const char *name, struct dt_err *err);
const char *machine_state_name(enum machine_state state);
