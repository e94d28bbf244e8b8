/* Which providers a cluster's machines may be at, and asking them all. */
#include "coordinator/cluster/cluster.h"

#include "common/env.h"
#include "common/text.h"
#include "common/thread.h"

static bool is_live(const struct cluster_record *record)
{
    return record->provider && !record->destroyed;
}

static struct provider_list read_known(const char *names)
{
    struct provider_list list = {0};
    if (names)
        provider_list_read(&list, names, &(struct dt_err){0});
    return list;
}

static struct provider_list those_that_bill(struct provider_list all)
{
    struct provider_list list = {0};
    for (size_t i = 0; i < all.count; i++)
        if (all.items[i]->bills)
            provider_list_add(&list, all.items[i]);
    return list;
}

/* A cloud's credentials may be here for other work, so only a marketplace's key chooses it. */
static const char *usual_market(void)
{
    struct provider_list in_use = providers_in_use();
    for (size_t i = 0; i < in_use.count; i++)
        if (!in_use.items[i]->is_in_use)
            return in_use.items[i]->name;
    return all_providers[0]->name;
}

static const char *choose_unasked(struct pool *pool, const struct cluster_record *record,
                                  enum cluster_purpose purpose)
{
    if (env_own("DTRAIN_PROVIDER"))
        return env_own("DTRAIN_PROVIDER");
    bool is_at_platform = record->provider && !provider_exists(record->provider);
    if (purpose == TO_USE) {
        if (is_live(record) || is_at_platform) /* which keeps a job's logs after its end */
            return record->provider;
        /* Another laptop may have rented it, or rented it again. */
        struct provider_list in_use = providers_in_use();
        if (in_use.count)
            return provider_list_names(pool, &in_use);
        return record->provider ? record->provider : usual_market();
    }
    struct provider_list markets = those_that_bill(read_known(record->provider));
    if (is_live(record) && markets.count)
        return provider_list_names(pool, &markets);
    return is_live(record) && purpose == TO_RENT ? record->provider : usual_market();
}

const char *cluster_usual_provider(struct pool *pool, const char *given,
                                   enum cluster_purpose purpose)
{
    struct dt_err ignored; /* cluster_open() will say it */
    struct cluster_record record = {0};
    const char *name = cluster_choose_name(given, &ignored);
    if (name)
        cluster_record_load(pool, name, &record, &ignored);
    return choose_unasked(pool, &record, purpose);
}

struct provider *cluster_provider(struct cluster *cluster, const struct provider_ops *ops)
{
    EACH_PROVIDER (provider, cluster)
        if (provider->ops == ops)
            return provider;
    size_t at = cluster->provider_count++;
    cluster->providers[at] =
        (struct provider){ops, &cluster->provider_pools[at], .is_optional = true};
    return &cluster->providers[at];
}

static const struct provider_ops *find_loner(const struct provider_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->stands_alone)
            return list->items[i];
    return NULL;
}

int cluster_choose_providers(struct cluster *cluster, const char *given,
                             enum cluster_purpose purpose, struct dt_err *err)
{
    const struct cluster_record *record = &cluster->record;
    struct provider_list asked = {0}, own = read_known(is_live(record) ? record->provider : NULL);
    if (provider_list_read(&asked, given ? given : choose_unasked(&cluster->pool, record, purpose),
                           err) < 0)
        return -1;
    if (asked.count > 1 && find_loner(&asked))
        return dt_fail(err, DT_EUSAGE, "--provider ssh for this machine, beside the others",
                       "%s nodes cannot be reached from other machines", find_loner(&asked)->name);
    cluster->asked_for = provider_list_names(&cluster->pool, &asked);
    /* No command may see a part of the cluster and take it for the whole. */
    bool is_same_cluster = purpose == TO_RENT && !find_loner(&asked) && !find_loner(&own);
    for (size_t i = 0; i < asked.count; i++) {
        is_same_cluster |= provider_list_has(&own, asked.items[i]);
        cluster_provider(cluster, asked.items[i]);
    }
    is_same_cluster &= own.count && purpose != TO_SEARCH;
    for (size_t i = 0; is_same_cluster && i < own.count; i++)
        cluster_provider(cluster, own.items[i])->is_optional = false;
    EACH_PROVIDER (provider, cluster)
        provider->is_optional &= is_same_cluster || purpose != TO_USE;
    return 0;
}

struct provider *cluster_sole_provider(struct cluster *cluster)
{
    return cluster->provider_count == 1 ? cluster->providers : NULL;
}

const char *cluster_provider_names(struct pool *pool, const struct cluster *cluster)
{
    struct provider_list list = {0};
    EACH_PROVIDER (provider, cluster)
        provider_list_add(&list, provider->ops);
    return provider_list_names(pool, &list);
}

bool cluster_bills(const struct cluster *cluster)
{
    EACH_PROVIDER (provider, cluster)
        if (provider->ops->bills)
            return true;
    return false;
}

bool cluster_is_as_recorded(const struct cluster *cluster)
{
    struct provider_list own = read_known(cluster->record.provider);
    EACH_PROVIDER (provider, cluster)
        if (provider_list_has(&own, provider->ops))
            return true;
    return false;
}

int cluster_remember(struct cluster *cluster, struct dt_err *err)
{
    struct provider_list list = {0};
    EACH_PROVIDER (other, cluster)
        if (!other->is_optional)
            provider_list_add(&list, other->ops);
    cluster->record.provider = provider_list_names(&cluster->pool, &list);
    cluster->record.destroyed = false;
    return cluster_record_save(cluster->name, &cluster->record, err);
}

int cluster_commit_to(struct cluster *cluster, struct provider *provider, struct dt_err *err)
{
    if (!provider->is_optional)
        return 0;
    provider->is_optional = false;
    return cluster_remember(cluster, err);
}

struct errand {
    struct provider *provider;
    size_t index;
    void (*work)(struct provider *, size_t, void *);
    void *context;
    pthread_t thread;
};

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    errand->work(errand->provider, errand->index, errand->context);
    return NULL;
}

void providers_each(struct provider *const *providers, size_t count,
                    void (*work)(struct provider *, size_t index, void *context), void *context)
{
    struct errand errands[PROVIDER_LIMIT];
    for (size_t i = 1; i < count; i++) {
        errands[i] = (struct errand){providers[i], i, work, .context = context};
        errands[i].thread = thread_start(run_errand, &errands[i]);
    }
    if (count)
        work(providers[0], 0, context);
    for (size_t i = 1; i < count; i++)
        pthread_join(errands[i].thread, NULL);
}

static void list_one(struct provider *provider, size_t index, void *context)
{
    (void)index, (void)context;
    struct machines listing = {0};
    provider->is_down = provider->ops->list(provider, &listing, &provider->trouble) < 0;
    if (provider->is_down) {
        dt_err_prefix(&provider->trouble, "listing %s machines", provider->ops->name);
        return;
    }
    for (size_t i = 0; i < listing.count; i++)
        listing.items[i].terms.provider = provider->ops;
    provider->listing = listing;
}

/* Each machine says where its fellows may have been rented, which another laptop cannot know. */
static void learn_from(struct cluster *cluster, struct provider *provider)
{
    for (size_t i = 0; i < provider->listing.count; i++) {
        const struct machine *machine = &provider->listing.items[i];
        if (!machine->cluster || !text_equal(machine->cluster, cluster->name))
            continue;
        provider->is_optional = false;
        struct provider_list named = those_that_bill(read_known(machine->successor.providers));
        for (size_t n = 0; n < named.count; n++) {
            size_t before = cluster->provider_count;
            struct provider *other = cluster_provider(cluster, named.items[n]);
            if (cluster->provider_count > before)
                other->is_optional = is_live(&cluster->record);
        }
    }
}

int cluster_list_providers(struct cluster *cluster, struct machines *all, struct dt_err *err)
{
    for (size_t asked = 0; asked < cluster->provider_count;) {
        struct provider *batch[PROVIDER_LIMIT];
        size_t count = 0;
        while (asked < cluster->provider_count)
            batch[count++] = &cluster->providers[asked++];
        providers_each(batch, count, list_one, NULL);
        for (size_t i = 0; i < count; i++)
            learn_from(cluster, batch[i]);
    }
    bool any_answers = false;
    EACH_PROVIDER (provider, cluster) {
        any_answers |= !provider->is_down;
        for (size_t i = 0; i < provider->listing.count; i++)
            POOL_APPEND(&cluster->pool, all->items, all->count, provider->listing.items[i]);
    }
    if (!any_answers) {
        *err = cluster->providers[0].trouble;
        return -1;
    }
    return cluster->bears_outages ? 0 : cluster_outage(cluster, err);
}

int cluster_outage(const struct cluster *cluster, struct dt_err *err)
{
    EACH_PROVIDER (provider, cluster) {
        if (provider->is_down && !provider->is_optional) {
            *err = provider->trouble;
            return -1;
        }
    }
    return 0;
}
