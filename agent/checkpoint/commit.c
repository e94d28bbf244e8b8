/* Making one version out of a snapshot from each member.
 *
 * The snapshots must all have held at once, and for long enough. The lead then proposes them, each
 * member sends its changes, which shows that it still has them, and their union is judged. */
#include "agent/checkpoint/planner_state.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"

#define JUDGE_AGAIN_MS 250

enum {
    FILES_JUDGED_EACH_MS = 10, /* a large state is judged again less often */
    MOMENTS_TRIED = 32,
    STEADY_STEPS = 3
};

#define EACH_MEMBER(member, planner)                                                               \
    for (struct member_saves * (member) = (planner)->members;                                      \
         (member) < (planner)->members + (planner)->count; (member)++)

static int64_t moment(int64_t heard_at, int64_t age_ms)
{
    return heard_at - MIN(MAX(age_ms, 0), NEVER / 4);
}

/* The newest that began by then. */
static const Dt__Snapshot *snapshot_at(const struct commit_planner *planner,
                                       const struct member_saves *member, int64_t time)
{
    const Dt__CheckpointReport *report = member->report;
    if (!report || report->attempt != planner->attempt)
        return NULL;
    for (size_t i = report->n_snapshots; i-- > 0;)
        if (moment(member->heard_at, report->snapshots[i]->since_ms) <= time)
            return report->snapshots[i];
    return NULL;
}

static bool was_quiet_at(const struct commit_planner *planner, int64_t time)
{
    int64_t until = NEVER, quiet_ms = NEVER;
    bool is_new = planner->judge_again_at && planner->now >= planner->judge_again_at;
    bool was_asked = planner->request != planner->request_judged;
    EACH_MEMBER (member, planner) {
        const Dt__Snapshot *snapshot = snapshot_at(planner, member, time);
        if (!snapshot || snapshot->id < member->judged)
            return false;
        is_new = is_new || snapshot->id > member->judged;
        was_asked = was_asked && (snapshot->final || snapshot->request == planner->request);
        if (snapshot->final)
            continue;
        until = MIN(until, moment(member->heard_at, snapshot->until_ms));
        quiet_ms = MIN(quiet_ms, snapshot->quiet_ms);
    }
    /* A script that asks for a commit vouches for its files. Otherwise only quiet does. */
    bool all_have_ended = until == NEVER;
    return was_asked || (is_new && (all_have_ended || until - time >= quiet_ms));
}

static void set_proposed(struct member_saves *member, const Dt__Snapshot *snapshot)
{
    member->proposed = snapshot ? snapshot->id : 0;
    if (member->changes && member->changes->snapshot != member->proposed)
        member->changes = NULL;
}

/* Tries the start of each snapshot, latest first. */
static void propose(struct commit_planner *planner)
{
    int64_t time = NEVER;
    for (int tries = 0; tries < MOMENTS_TRIED && !planner->proposal; tries++) {
        int64_t latest = -NEVER;
        EACH_MEMBER (member, planner) {
            const Dt__Snapshot *snapshot = snapshot_at(planner, member, time);
            if (!snapshot)
                return;
            latest = MAX(latest, moment(member->heard_at, snapshot->since_ms));
        }
        planner->proposal = was_quiet_at(planner, latest) ? OF_THIS_ATTEMPT : NO_PROPOSAL;
        planner->proposed_time = latest;
        time = latest - 1;
    }
    if (!planner->proposal)
        return;
    bool was_asked = true;
    EACH_MEMBER (member, planner) {
        const Dt__Snapshot *snapshot = snapshot_at(planner, member, planner->proposed_time);
        set_proposed(member, snapshot);
        was_asked = was_asked && (snapshot->final || snapshot->request == planner->request);
    }
    EACH_MEMBER (member, planner) {
        member->wishes_proposed = was_asked ? member->wishes : member->wishes_met;
    }
    planner->request_proposed = was_asked ? planner->request : planner->request_judged;
}

/* Its last snapshot, unless a lead has judged that. */
static const Dt__Snapshot *leftover_of(const struct member_saves *member)
{
    const Dt__CheckpointReport *report = member->report;
    const Dt__Snapshot *last =
        report->n_snapshots ? report->snapshots[report->n_snapshots - 1] : NULL;
    if (!last || !last->final)
        return NULL;
    bool was_left_by_workers = last->found == DT__FOUND__FOUND_IN_USE && last->attempt;
    return was_left_by_workers || last->found == DT__FOUND__FOUND_EDITED ? last : NULL;
}

static bool has_unseen_end(const struct commit_planner *planner)
{
    bool is_unseen = !planner->attempt;
    EACH_MEMBER (member, planner) {
        is_unseen |= member->report->attempt != planner->attempt;
    }
    return is_unseen;
}

static void propose_leftovers(struct commit_planner *planner)
{
    uint32_t attempt = all_idle_for(planner);
    bool is_unjudged = attempt && attempt != planner->leftovers_judged_for;
    /* They are laid over the newest version, so one that is still on its way must come first. */
    if (!is_unjudged || !has_unseen_end(planner) || !has_all_there_is(planner))
        return;
    const Dt__Version *base = newest_complete(planner, NULL);
    bool has_any = false;
    version_set(&planner->leftovers_base, base);
    EACH_MEMBER (member, planner) {
        member->changes = NULL;
        set_proposed(member, leftover_of(member));
        has_any |= member->proposed != 0;
        if (member_holding(member, base))
            planner->manifest_giver = (size_t)(member - planner->members);
    }
    planner->proposal = has_any ? OF_LEFTOVERS : NO_PROPOSAL;
    planner->leftovers_judged_for = has_any ? 0 : attempt;
}

bool commit_wants_changes(const struct commit_planner *planner, const struct member_saves *member)
{
    return planner->proposal && !member->changes &&
           (member->proposed || commit_wants_manifest(planner, member));
}

bool commit_wants_manifest(const struct commit_planner *planner, const struct member_saves *member)
{
    return planner->proposal == OF_LEFTOVERS && planner->leftovers_base.sequence &&
           member == &planner->members[planner->manifest_giver];
}

static const Dt__Snapshot *find_proposed(const struct member_saves *member)
{
    for (size_t i = 0; i < member->report->n_snapshots; i++)
        if (member->report->snapshots[i]->id == member->proposed)
            return member->report->snapshots[i];
    return NULL;
}

/* The members whose snapshots go into the version, in the order of their positions then. */
struct party {
    struct member_saves **members;
    struct share *shares;
    size_t count;
};

static void party_add(struct party *party, struct member_saves *member)
{
    uint32_t position = find_proposed(member)->position;
    size_t at = party->count++;
    for (; at > 0 && party->shares[at - 1].position > position; at--) {
        party->members[at] = party->members[at - 1];
        party->shares[at] = party->shares[at - 1];
    }
    party->members[at] = member;
    party->shares[at] = (struct share){position, member->changes};
}

/* A node that was cut off may have trained on from a version that the others have left behind. */
static bool goes_on_from(const Dt__Snapshot *snapshot, const Dt__Manifest *manifest)
{
    if (!manifest)
        return version_compare(snapshot->start, NULL) == 0;
    bool started_from_it = version_compare(snapshot->start, manifest->version) == 0;
    bool helped_to_make_it = manifest->made_in == snapshot->attempt &&
                             version_compare(manifest->start, snapshot->start) == 0;
    return started_from_it || helped_to_make_it;
}

/* What a person has changed is taken alone, and as it is. Otherwise the latest attempt's files are.
 */
static void choose_leftovers(struct commit_planner *planner, struct party *party,
                             const Dt__Manifest **before)
{
    uint32_t attempt = 0;
    bool any_edited = false, edits_go_on = false;
    EACH_MEMBER (member, planner) {
        const Dt__Snapshot *snapshot = find_proposed(member);
        bool is_edited = snapshot && snapshot->found == DT__FOUND__FOUND_EDITED;
        any_edited |= is_edited && !planner->settings->awaited;
        edits_go_on |= is_edited && goes_on_from(snapshot, *before);
        if (snapshot && !is_edited && goes_on_from(snapshot, *before))
            attempt = MAX(attempt, snapshot->attempt);
    }
    EACH_MEMBER (member, planner) {
        const Dt__Snapshot *snapshot = find_proposed(member);
        if (!snapshot || (snapshot->found == DT__FOUND__FOUND_EDITED) != any_edited)
            continue;
        if (any_edited || (snapshot->attempt == attempt && goes_on_from(snapshot, *before)))
            party_add(party, member);
    }
    if (any_edited && !edits_go_on)
        *before = NULL;
}

static struct evidence gather_evidence(const struct commit_planner *planner,
                                       const struct party *party)
{
    struct evidence evidence = {.changed_at = -NEVER,
                                .seen_until = NEVER,
                                .went_on_at = NEVER,
                                .is_asked = planner->proposal == OF_THIS_ATTEMPT &&
                                            planner->request_proposed != planner->request_judged,
                                .has_finished = true};
    for (size_t i = 0; i < party->count; i++) {
        int64_t heard_at = party->members[i]->heard_at;
        const Dt__Snapshot *snapshot = find_proposed(party->members[i]);
        evidence.changed_at = MAX(evidence.changed_at, moment(heard_at, snapshot->since_ms));
        /* Most often one rank prints for all, and cannot go on without them. */
        if (snapshot->went_on_ms >= 0)
            evidence.went_on_at = MIN(evidence.went_on_at, moment(heard_at, snapshot->went_on_ms));
        if (!snapshot->final)
            evidence.seen_until = MIN(evidence.seen_until, moment(heard_at, snapshot->until_ms));
        evidence.steps = MAX(evidence.steps, snapshot->steps);
        evidence.is_edited |= snapshot->found == DT__FOUND__FOUND_EDITED;
        evidence.has_finished &= snapshot->has_finished;
        evidence.has_failed |= snapshot->has_failed;
        evidence.has_crashed |= snapshot->has_crashed;
    }
    if (evidence.went_on_at == NEVER)
        evidence.went_on_at = -NEVER / 2;
    /* A member may finish while another is cut short, and a script may die while it commits. */
    evidence.has_finished &= party->count == planner->count;
    evidence.is_asked &= !evidence.has_failed && evidence.seen_until != NEVER;
    return evidence;
}

static int compare_writes(const void *left, const void *right)
{
    const struct noted_write *one = left, *other = right;
    if (one->at != other->at)
        return one->at < other->at ? -1 : 1;
    return (one->write->serial > other->write->serial) -
           (one->write->serial < other->write->serial);
}

static bool is_named(const struct commit_planner *planner, const char *path)
{
    for (size_t i = 0; i < planner->layout.named.count; i++)
        if (file_path_is_within(planner->layout.named.items[i], path))
            return true;
    return false;
}

/* Of leftovers, the version that they are laid over has accounted for some of the writes. */
static void learn_habits(struct commit_planner *planner, const struct party *party,
                         const struct draft *draft, struct pool *pool)
{
    struct noted_write *writes = NULL;
    struct file_list before = manifest_files(draft->before);
    size_t count = 0;
    for (size_t i = 0; i < party->count; i++) {
        struct member_saves *member = party->members[i];
        for (size_t k = 0; k < member->changes->n_writes; k++) {
            const Dt__Write *write = member->changes->writes[k];
            struct file_role role = {.path = write->path, .writer = party->shares[i].position};
            const Dt__File *file = role_file(&role, &draft->files),
                           *old = role_file(&role, &before);
            bool is_news = planner->proposal == OF_LEFTOVERS
                               ? file && (!old || old->stamp != file->stamp)
                               : write->serial > member->writes_heard;
            struct noted_write noted = {write, role.writer,
                                        moment(member->changes_at, write->age_ms),
                                        is_named(planner, write->path), old ? old->size : 0};
            if (is_news)
                POOL_APPEND(pool, writes, count, noted);
            member->writes_heard = MAX(member->writes_heard, write->serial);
        }
    }
    if (count)
        qsort(writes, count, sizeof *writes, compare_writes);
    for (size_t i = 0; i < count; i++)
        habits_note(&planner->habits, writes[i]);
    habits_tidy(&planner->habits, &draft->files, &before);
}

/* The user hears of each doubt once. */
static void note_doubt(struct commit_planner *planner, struct doubt doubt, bool is_over,
                       struct planner_news *news, struct pool *pool)
{
    const char *told = "";
    if (doubt.why && !doubt.is_routine)
        told = pool_printf(pool, "%s: %s",
                           is_over ? "the last save is NOT kept, as it is unfinished"
                                   : "a save is not kept until it is finished",
                           doubt.why);
    if (*told && !text_equal(told, planner->doubt))
        news->doubt = planner->doubt;
    text_copy(planner->doubt, sizeof planner->doubt, told);
    text_copy(planner->doubted, sizeof planner->doubted, doubt.why ? doubt.path : "");
}

/* Returns whether the state is refused. */
static bool doubts(struct commit_planner *planner, const struct draft *draft,
                   const struct evidence *evidence, struct planner_news *news, struct pool *pool)
{
    bool is_over = evidence->seen_until == NEVER;
    bool is_vouched_for = evidence->is_asked || evidence->is_edited || evidence->has_finished;
    /* With --settle off, quiet proves nothing. Only the script's word or a clean end does. */
    bool needs_word = planner->settings->settle_ms < 0,
         has_ended_cleanly = is_over && !evidence->has_failed;
    if (needs_word && !is_vouched_for && !has_ended_cleanly) {
        text_copy(planner->doubted, sizeof planner->doubted, ".");
        return true;
    }
    habits_confirm(&planner->habits, is_vouched_for ? NEVER : evidence->went_on_at);
    if (!is_over)
        habits_note_pause(&planner->habits);
    struct state state = {draft->files,
                          manifest_files(draft->before),
                          draft->number,
                          evidence->changed_at,
                          evidence->went_on_at,
                          evidence->seen_until,
                          evidence->steps >= STEADY_STEPS,
                          draft->present};
    struct doubt doubt = {0};
    if (!is_vouched_for)
        doubt = judge_state(&planner->habits, &state, pool);
    note_doubt(planner, doubt, is_over, news, pool);
    if (doubt.why && !is_over)
        planner->judge_again_at =
            planner->now + JUDGE_AGAIN_MS + (int64_t)draft->files.count / FILES_JUDGED_EACH_MS;
    return doubt.why;
}

static void commit_if_whole(struct commit_planner *planner, const struct party *party,
                            struct draft *draft, struct planner_news *news, struct pool *pool)
{
    struct evidence evidence = gather_evidence(planner, party);
    const Dt__Snapshot *first = find_proposed(party->members[0]);
    draft->start = first->start;
    for (size_t i = 0; i < party->count && party->count < first->members; i++)
        POOL_APPEND(pool, draft->present.positions, draft->present.count,
                    party->shares[i].position);
    draft->made_in = evidence.is_edited ? 0 : first->attempt;
    draft->number = draft->before ? draft->before->number + 1 : 1;
    draft->files =
        unite(manifest_files(draft->before), party->shares, party->count, draft->number, pool);
    resume_keep_unused_save(planner, &draft->files, pool);
    learn_habits(planner, party, draft, pool);
    if (doubts(planner, draft, &evidence, news, pool)) {
        if (planner->request_proposed != planner->request_judged)
            text_copy(planner->refusal, sizeof planner->refusal, "a worker failed meanwhile");
        if (planner->proposal == OF_THIS_ATTEMPT)
            resume_is_on_trial(planner, &evidence, false, news);
        return;
    }
    const Dt__Manifest *manifest = version_make(planner, draft, &evidence, news, pool);
    struct dt_err err;
    if (manifest && manifest_check(manifest, &err) < 0) {
        text_copy(planner->refusal, sizeof planner->refusal, err.msg);
        news->problem = planner->refusal;
    } else if (manifest) {
        struct pool older = planner->newest_pool; /* which the manifest points into */
        planner->newest_pool = (struct pool){0};
        news->committed = planner->newest = message_copy(&planner->newest_pool, manifest);
        planner->sequence = manifest->version->sequence;
        planner->committed_at = planner->now;
        pool_free(&older);
    }
}

static void conclude(struct commit_planner *planner, struct planner_news *news)
{
    AUTO(pool_free) struct pool pool = {0};
    struct party party = {POOL_NEW(&pool, struct member_saves *, planner->count),
                          POOL_NEW(&pool, struct share, planner->count), 0};
    struct draft draft = {.before = planner->sequence ? planner->newest : planner->base};
    if (planner->proposal == OF_LEFTOVERS) {
        const Dt__Changes *given = planner->members[planner->manifest_giver].changes;
        draft.before = planner->leftovers_base.sequence
                           ? manifest_in_layout(&pool, given->manifest, &planner->layout)
                           : NULL;
        choose_leftovers(planner, &party, &draft.before);
        habits_load(&planner->habits, draft.before, SIZE_MAX);
        planner->leftovers_judged_for = all_idle_for(planner);
    }
    EACH_MEMBER (member, planner) {
        if (planner->proposal == OF_THIS_ATTEMPT)
            party_add(&party, member);
    }
    planner->judge_again_at = 0;
    if (planner->request_proposed != planner->request_judged)
        *planner->refusal = '\0';
    if (party.count)
        commit_if_whole(planner, &party, &draft, news, &pool);
    EACH_MEMBER (member, planner) {
        member->judged = MAX(member->judged, member->proposed);
        member->wishes_met = MAX(member->wishes_met, member->wishes_proposed);
    }
    planner->request_judged = MAX(planner->request_judged, planner->request_proposed);
    planner->proposal = NO_PROPOSAL;
}

/* An explicit commit fails at once if any member cannot copy its files. */
static void refuse_if_unable(struct commit_planner *planner)
{
    const char *problem = NULL;
    EACH_MEMBER (member, planner) {
        const Dt__CheckpointReport *report = member->report;
        bool is_of_this_request = report && report->attempt == planner->attempt &&
                                  report->problem_request == planner->request;
        if (is_of_this_request && *report->problem)
            problem = report->problem;
    }
    if (!problem || planner->request == planner->request_judged)
        return;
    text_copy(planner->refusal, sizeof planner->refusal, problem);
    planner->request_judged = planner->request;
    EACH_MEMBER (member, planner) {
        member->wishes_met = member->wishes;
    }
}

static bool still_stands(const struct commit_planner *planner)
{
    bool stands = planner->proposal == OF_THIS_ATTEMPT ||
                  (all_idle_for(planner) &&
                   version_compare(newest_complete(planner, NULL), &planner->leftovers_base) == 0);
    EACH_MEMBER (member, planner) {
        if (planner->proposal == OF_THIS_ATTEMPT)
            stands &= member->report->attempt == planner->attempt;
        stands &= !member->proposed || find_proposed(member);
        if (commit_wants_manifest(planner, member))
            stands &= member_holding(member, &planner->leftovers_base) != NULL;
    }
    return stands;
}

static bool has_all_changes(const struct commit_planner *planner)
{
    EACH_MEMBER (member, planner) {
        if (commit_wants_changes(planner, member))
            return false;
    }
    return true;
}

void commit_step(struct commit_planner *planner, struct planner_news *news)
{
    if (planner->proposal && !still_stands(planner))
        planner->proposal = NO_PROPOSAL;
    if (planner->proposal && has_all_changes(planner))
        conclude(planner, news);
    if (planner->proposal || !planner->knows_bucket)
        return;
    refuse_if_unable(planner);
    if (planner->attempt)
        propose(planner);
    if (!planner->proposal)
        propose_leftovers(planner);
}

bool commit_is_done(const struct commit_planner *planner)
{
    if (planner->proposal)
        return false;
    bool can_judge_leftovers = has_unseen_end(planner) && has_all_there_is(planner);
    return !can_judge_leftovers || planner->leftovers_judged_for == all_idle_for(planner);
}

bool commit_is_hungry(const struct commit_planner *planner)
{
    bool has_just_committed =
        planner->sequence && planner->now - planner->committed_at < planner->settings->settle_ms;
    return !planner->proposal && !has_just_committed;
}
