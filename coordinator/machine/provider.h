/* A source of machines. Each provider is one constant table, and its API stays behind it. */
#pragma once

#include "common/err.h"
#include "coordinator/base/checkup.h"
#include "coordinator/machine/requirements.h"

enum machine_state {
    MACHINE_RUNNING,
    MACHINE_BOOTING,
    MACHINE_STOPPED,
    MACHINE_OFFLINE,
    MACHINE_BAD_HOST,  /* it will never come up, though another would */
    MACHINE_BAD_IMAGE, /* it will never come up, and nor would another */
};

/* What has become of a machine that was rented. */
enum fate {
    FATE_UNKNOWN, /* the provider does not know it yet, or did not answer: it may be billing */
    FATE_STARTING,
    FATE_STARTED,
    FATE_ENDED,    /* and the same request may work */
    FATE_SOLD_OUT, /* it has ended, and so would another of that offer */
    FATE_REFUSED,  /* it has ended, and so would one of any offer */
};

/* What is for rent, or what a machine was rented as. Unknown text is NULL, and numbers NaN. */
struct offer {
    const char *id;
    const char *host; /* the physical machine, which may have several offers */
    const char *gpu_name, *location, *region, *image;
    double gpus, vram_gb, disk_gb, reliability;
    double price_per_hour; /* with the disk, without traffic */
    double disk_price_per_hour;
    double least_bid; /* that would win it now */
    double bid;       /* NaN on demand */
    double download_mbps, upload_mbps, download_price_per_gb, upload_price_per_gb;
    double ends_at; /* when the rental is over for good, in seconds since 1970; 0: never */

    /* The provider itself need not set these. */
    const struct provider_ops *provider;
    bool has_image; /* its host has pulled the image lately */
};

struct offers {
    struct offer *items;
    size_t count;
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
    const char *tag; /* from its slot; NULL at a provider that cannot lose a reply */
    enum machine_state state;
    const char *detail;    /* the provider's own words about the state, or NULL */
    double price_per_hour; /* what it bills now; NaN if unknown */
    struct offer terms;
    struct requirements successor; /* from its slot; without a price limit if it is not known */
    bool broke_terms; /* it is bad for giving less than was agreed, which no image causes */
    bool used;        /* the user's programs may have run on it */
    /* By its own word, or NULL: the job that it saw end, or the one that it gave up waiting on. */
    const char *ended_job, *idle_job;

    /* With no routes it is this very machine. All but the routes may be NULL. */
    struct ssh_route ssh_routes[2];
    size_t ssh_route_count;
    const char *ssh_user, *ssh_key;
    const char *host_key_alias; /* for an address that the next renter will get */

    const char *token; /* set if there is no shell, and its agent serves whoever has this */

    /* Behind NAT: where the agent's ports are seen from outside. 0 while a port is unmapped. */
    bool behind_nat;
    const char *public_host;
    uint32_t public_port, public_stream_port;

    /* On the machine; a relative path starts at the user's home. */
    const char *agent_path, *state_folder;
    struct strings agent_flags;
    const char *before_start; /* shell commands that prepare the agent's environment, or NULL */
};

struct machines {
    struct machine *items;
    size_t count;
};

/* A place in a cluster, and a name for one attempt to fill it. */
struct slot {
    const char *cluster;
    uint32_t index;
    const char *tag;
    struct requirements successor; /* what a replacement must meet; kept with the machine */
    /* Unless 0: a machine that has no job, and that dtrain has not called for this long, ends its
     * own billing. If it `may_be_used` by hand, and has been called at all, it keeps its disk. */
    int64_t unvisited_ms;
    bool may_be_used;
};

struct provider {
    const struct provider_ops *ops;
    struct pool *pool; /* owns all that the provider returns */
    void *state;       /* the provider's own, made by its first call */
    /* Where searches have a quota: how long the next should wait after the latest, if they are to
     * go on all day. After DT_ELIMIT, none can succeed sooner. */
    int64_t search_pause_ms;

    /* As a cluster sees it. */
    struct machines listing; /* the latest that worked */
    bool is_optional;        /* the cluster is not known to have machines there */
    bool is_down;            /* the last listing failed, with `trouble` */
    struct dt_err trouble;
};

struct provider_ops {
    const char *name;
    bool bills;               /* machines cost money, take time to boot, and can be replaced */
    bool renews;              /* a lost machine can be given up, and another had */
    bool destroy_keeps_files; /* the machines are the user's own */
    bool stands_alone;        /* other providers' machines cannot reach its own */
    bool has_spot;
    bool offers_repeat; /* an offer can be rented many times */
    bool has_zones;     /* a cluster's machines there keep to one `region` */
    int64_t lag_ms; /* how long its listing and quotas may be out of date; 0 for a few seconds */
    /* Where strangers own the hosts: the variables of its API's key and address, and one that is
     * set in each of its machines. */
    struct {
        const char *key_variable, *url_variable, *host_variable;
    } marketplace;

    /* Offers that meet the requirements, cheapest first. */
    int (*search)(struct provider *, const struct requirements *, struct offers *out,
                  struct dt_err *);
    /* Sends the request once. DT_ENOTFOUND: try another offer. A transient error: the machine may
     * exist, and only a listing can tell. Sets `id` if it learns of a machine that still exists. */
    int (*create)(struct provider *, const struct requirements *, const struct offer *, struct slot,
                  const char **id, struct dt_err *);
    /* The machines of every cluster and none. A failure is an error, never a shorter list. */
    int (*list)(struct provider *, struct machines *out, struct dt_err *);

    /* These may be called from several threads at once, after a listing. Gone already is fine. */
    int (*destroy)(struct provider *, const struct machine *, struct dt_err *);
    /* Frees the GPUs and keeps the disk. */
    int (*stop)(struct provider *, const struct machine *, struct dt_err *);

    /* The rest may be NULL. */

    /* Asks by `id` and `terms.region`, and sets `why` if the machine has ended. Where there is
     * this, destroy() fails with a transient error for a machine that is not known yet. */
    enum fate (*trace)(struct provider *, const struct machine *, struct dt_err *why);
    /* After DT_ELIMIT from create(): whether machines that have just ended may still be counted. */
    bool (*is_freeing_quota)(struct provider *, const struct offer *);
    /* Asks for a stopped machine again, raising its bid as far as `max_price` allows. Only a later
     * listing shows whether that worked. */
    int (*start)(struct provider *, const struct machine *, double max_price, struct dt_err *);
    int (*credit)(struct provider *, double *dollars, struct dt_err *);
    /* Drops a machine that could not be destroyed. Needed without `bills`, and never given with it.
     */
    int (*abandon)(struct provider *, const struct machine *, struct dt_err *);
    /* Makes `used` true in later listings, on any laptop. */
    int (*mark_used)(struct provider *, const struct machine *, struct dt_err *);
    /* Lets the user's SSH key in. */
    int (*authorize)(struct provider *, const struct machine *, struct dt_err *);
    /* What create() would send, for a person to read. Changes nothing. */
    const char *(*preview)(struct provider *, const struct requirements *, const struct offer *,
                           struct slot, struct dt_err *);
    /* Finds what would make renting fail after money has been spent. */
    int (*check_ready)(struct provider *, const struct requirements *, struct dt_err *);
    /* Where some machines cannot be stopped: a bucket's folder for the cluster's jobs, which its
     * machines reach with credentials of their own. DT_ENOTFOUND, with a hint, if none has been set
     * up. With no requirements, it is where the cluster last was. */
    const char *(*bucket)(struct provider *, const struct requirements *, const char *cluster,
                          struct dt_err *);
    /* Once the user has agreed to rent: sets that bucket up if it is needed, or says why it cannot.
     */
    void (*provide_bucket)(struct provider *, const struct requirements *);
    /* The account's credentials, which must not reach a node. Empty if none are set up. */
    struct strings (*account_keys)(struct pool *);
    /* Where a machine can be trusted with those: names the smallest that can run this dtrain. */
    void (*ask_for_stand_in)(struct pool *, struct requirements *);
    /* Where credentials are no sign of that: whether this laptop may have machines there. */
    bool (*is_in_use)(void);
    void (*examine)(struct provider *, const char *ssh_key, struct checkup *);
};

/* False if it needs credentials and this laptop has none. */
bool provider_is_set_up(const struct provider_ops *ops);
const char *machine_state_name(enum machine_state state);
struct offer offer_unknown(const char *id);
void offers_sort_by_price(struct offers *offers);
/* As numbers, so that the lower is the older where a provider counts up. */
bool machine_id_is_lower(const char *left, const char *right);
/* One that owes nothing to the pool that the original is in. */
struct machine machine_copy(struct pool *pool, const struct machine *machine);
