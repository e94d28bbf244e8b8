/* Which machines are lost, and what they may hold.
 *
 * The provider's word settles it. Otherwise the lead judges a member's silence, and the members the
 * lead's, because the laptop's own network is the least reliable of all. */
#include "coordinator/supervise/plan.h"

#include "common/clock.h"

#define REFORMING_MS SECONDS(10)
#define LEAST_BOOT_SILENCE_MS MINUTES(2)

enum {
    ALONE_FACTOR = 10 /* times the node timeout, when nobody can say whose fault the silence is */
};

bool post_is_settled(const struct post *post)
{
    return post->is_parked && !post->was_refused && post->state == MACHINE_STOPPED;
}

bool post_is_answering(const struct world *world, const struct post *post)
{
    return post->heard_at && !post->is_broken && world->now - post->heard_at < SUSPECT_MS;
}

const Dt__Version *world_safe_version(const struct world *world, const struct post *without)
{
    const Dt__Version *safe = &world->on_laptop;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        bool is_sound = post != without && post_is_answering(world, post) && !post->lost_at &&
                        !post->unfit && !post->released_at && post->position != NOT_A_MEMBER;
        if (is_sound && version_compare(&post->held, safe) > 0)
            safe = &post->held;
    }
    return safe;
}

bool post_is_precious(const struct world *world, const struct post *post)
{
    if (!post->ran || !world->spec->checkpoints || post->keeps_nothing || post->saw_job_end)
        return post->ran;
    const Dt__Version *safe = world_safe_version(world, post);
    if (post_is_answering(world, post))
        return post->committed.trained_ms > safe->trained_ms ||
               (post->committed.sequence && !safe->sequence);
    return !post->stake_ms || post->stake_ms - 1 > safe->trained_ms;
}

static int64_t silence_of(const struct world *world, const struct post *post)
{
    return world->now - MAX(MAX(post->heard_at, post->watched_since), world->sighted_at);
}

struct witnesses {
    const struct post *lead; /* if it answers */
    size_t members;          /* the others that do */
    size_t missing_the_lead, missed_by_the_lead;
    bool anyone; /* at all, member or not */
};

static struct witnesses gather_witnesses(const struct world *world)
{
    struct witnesses witnesses = {0};
    int64_t timeout_ms = world->spec->node_timeout_ms;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        witnesses.anyone |= post_is_answering(world, post);
        if (!post_is_answering(world, post) || !post->is_current)
            continue;
        if (post->position == 0) {
            witnesses.lead = post;
            continue;
        }
        witnesses.members++;
        witnesses.missing_the_lead += post->lead_silent_ms >= timeout_ms;
        witnesses.missed_by_the_lead += post->silent_to_lead_ms >= timeout_ms - SECONDS(2);
    }
    return witnesses;
}

/* It answers us, and several members that also do have all lost touch with it. */
static bool lead_is_cut_off(const struct witnesses *witnesses)
{
    return witnesses->lead && witnesses->members > 1 &&
           witnesses->missed_by_the_lead == witnesses->members;
}

static const char *why_lost(const struct world *world, const struct witnesses *witnesses,
                            const struct post *post)
{
    int64_t silence_ms = silence_of(world, post), timeout_ms = world->spec->node_timeout_ms;
    bool is_answering = post_is_answering(world, post),
         listed_since = world->listed_at > post->heard_at;
    if (post->state == MACHINE_BAD_HOST || post->state == MACHINE_BAD_IMAGE)
        return "it will not come up";
    if (!is_answering && listed_since && post->state == MACHINE_STOPPED)
        return "the provider has stopped it";
    if (post->position != NOT_A_MEMBER && post->state == MACHINE_OFFLINE && listed_since &&
        silence_ms >= SUSPECT_MS)
        return "its host is offline";
    if (post->position == 0 && lead_is_cut_off(witnesses))
        return witnesses->missing_the_lead ? "it is cut off from the other nodes" : NULL;
    if (post->position > 0 && witnesses->lead)
        return post->silent_to_lead_ms >= timeout_ms && !lead_is_cut_off(witnesses)
                   ? "the lead has lost touch with it"
                   : NULL;
    if (is_answering)
        return NULL;
    if (post->position == 0 && witnesses->members)
        return witnesses->missing_the_lead == witnesses->members && silence_ms >= SUSPECT_MS
                   ? "the other nodes have lost touch with it"
                   : NULL;
    if (!post->heard_at && !post->ran) {
        int64_t limit_ms = post->state == MACHINE_BOOTING || post->is_coming_up
                               ? world->spec->policy->boot_timeout_ms
                               : MAX(4 * timeout_ms, LEAST_BOOT_SILENCE_MS);
        return silence_ms >= limit_ms ? "it has not come up" : NULL;
    }
    return silence_ms >= timeout_ms * (witnesses->anyone ? 1 : ALONE_FACTOR) ? "it is silent"
                                                                             : NULL;
}

/* A fellow member knows of every version, unless there was time for the job to be formed without
 * it. */
static bool vouches_for(const struct world *world, const struct post *post, const struct post *lost)
{
    int64_t since_lost_ms = world->now - lost->lost_at,
            unseen_ms = lost->heard_at ? lost->lost_at - lost->heard_at : NEVER;
    if (lost->position == 0)
        unseen_ms = MIN(unseen_ms, post->lead_silent_ms - since_lost_ms);
    if (post->position == 0)
        unseen_ms = MIN(unseen_ms, lost->silent_to_lead_ms - since_lost_ms);
    return lost->position != NOT_A_MEMBER && post->heard_at >= lost->heard_at &&
           unseen_ms < world->spec->node_timeout_ms + REFORMING_MS;
}

/* With none to vouch for it, it may have trained on for as long as we have not heard it. */
static int64_t find_stake(const struct world *world, struct post *lost)
{
    int64_t trained_ms = lost->committed.trained_ms, timeout_ms = world->spec->node_timeout_ms;
    bool is_known = post_is_answering(world, lost);
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        if (post->is_current && post_is_answering(world, post)) {
            trained_ms = MAX(trained_ms, post->committed.trained_ms);
            is_known |= vouches_for(world, post, lost);
        }
    }
    lost->was_vouched_for = is_known;
    if (!is_known && lost->heard_at && lost->standing == HAS_JOINED)
        trained_ms += world->now - lost->heard_at + timeout_ms;
    else if (!is_known)
        trained_ms =
            world->most_trained_ms ? world->most_trained_ms + timeout_ms : UNKNOWN_STAKE_MS;
    return trained_ms + 1;
}

/* Since its stake was last worked out. Being asked to stop is not being stopped. */
static bool may_have_trained_on(const struct world *world, const struct post *post)
{
    bool is_member = post->position != NOT_A_MEMBER;
    bool is_off = post->state == MACHINE_STOPPED && world->listed_at == world->tried_listing_at;
    if (!post->ran || !post->stake_ms || (post->is_newly_lost && !post->is_retired))
        return post->ran;
    return !is_off && (is_member || !post->was_vouched_for);
}

static bool is_back(const struct world *world, const struct post *post)
{
    int64_t pause_ms = post->was_cut_off ? world->spec->node_timeout_ms * ALONE_FACTOR : 0;
    return post_is_answering(world, post) && !post->released_at &&
           (post->position != NOT_A_MEMBER || world->now - post->lost_at >= pause_ms);
}

void losses_judge(struct world *world)
{
    struct witnesses witnesses = gather_witnesses(world);
    /* With neither the provider nor any node in sight, the silence is the laptop's own. */
    if (!witnesses.anyone && world->listed_at < world->tried_listing_at)
        world->sighted_at = world->now;
    for (size_t i = 0; i < world->post_count; i++) {
        struct post *post = world->posts[i];
        const char *why = why_lost(world, &witnesses, post);
        post->is_newly_lost = why && !post->lost_at;
        if (post->is_newly_lost) {
            post->why = why;
            post->lost_at = world->now;
            post->was_cut_off = post_is_answering(world, post);
        } else if (post->lost_at && !why && is_back(world, post)) {
            post->lost_at = post->asked_back_at = 0;
        }
        if (post->lost_at && may_have_trained_on(world, post))
            post->stake_ms = MAX(post->stake_ms, find_stake(world, post));
    }
}
