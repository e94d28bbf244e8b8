/* Making one version out of a snapshot from each member.
 *
 * The snapshots must all have held at once, and for long enough. The lead then proposes them, each
 * member sends its changes, which shows that it still has them, and their union is judged. */
#include "agent/checkpoint/seats.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"

#define JUDGE_AGAIN_MS 250

enum {
    FILES_JUDGED_EACH_MS = 10, /* a large state is judged again less often */
    STEADY_STEPS = 3
};

#define EACH_SEAT(seat, registrar)                                                                 \
    for (struct vault_seat * (seat) = (registrar)->seats;                                          \
         (seat) < (registrar)->seats + (registrar)->count; (seat)++)

static int64_t moment(int64_t heard_at, int64_t age_ms)
{
    return heard_at - MIN(MAX(age_ms, 0), NEVER / 4);
}

/* The newest that began by then. */
static const Dt__Snapshot *snapshot_at(const struct registrar *registrar,
                                       const struct vault_seat *seat, int64_t time)
{
    const Dt__CheckpointReport *report = seat->report;
    for (size_t i = report && report->attempt == registrar->attempt ? report->n_snapshots : 0;
         i-- > 0;)
        if (moment(seat->heard_at, report->snapshots[i]->since_ms) <= time)
            return report->snapshots[i];
    return NULL;
}

static bool was_quiet_at(const struct registrar *registrar, int64_t time)
{
    int64_t until = NEVER, quiet_ms = NEVER;
    bool is_new = registrar->judge_again_at && registrar->now >= registrar->judge_again_at;
    bool was_asked = registrar->request != registrar->request_judged;
    EACH_SEAT (seat, registrar) {
        const Dt__Snapshot *snapshot = snapshot_at(registrar, seat, time);
        if (!snapshot || snapshot->id < seat->judged)
            return false;
        is_new = is_new || snapshot->id > seat->judged;
        was_asked = was_asked && (snapshot->final || snapshot->request == registrar->request);
        if (snapshot->final)
            continue;
        until = MIN(until, moment(seat->heard_at, snapshot->until_ms));
        quiet_ms = MIN(quiet_ms, snapshot->quiet_ms);
    }
    return was_asked || (is_new && (until == NEVER || until - time >= quiet_ms));
}

static void set_proposed(struct vault_seat *seat, const Dt__Snapshot *snapshot)
{
    seat->proposed = snapshot ? snapshot->id : 0;
    if (seat->changes && seat->changes->snapshot != seat->proposed)
        seat->changes = NULL;
}

/* Tries the start of each snapshot, latest first. */
static void propose(struct registrar *registrar)
{
    int64_t time = NEVER;
    for (int tries = 0; tries < 32 && !registrar->proposal; tries++) {
        int64_t latest = -NEVER;
        EACH_SEAT (seat, registrar) {
            const Dt__Snapshot *snapshot = snapshot_at(registrar, seat, time);
            if (!snapshot)
                return;
            latest = MAX(latest, moment(seat->heard_at, snapshot->since_ms));
        }
        registrar->proposal = was_quiet_at(registrar, latest) ? OF_THIS_ATTEMPT : NO_PROPOSAL;
        registrar->proposed_time = latest;
        time = latest - 1;
    }
    if (!registrar->proposal)
        return;
    bool was_asked = true;
    EACH_SEAT (seat, registrar) {
        const Dt__Snapshot *snapshot = snapshot_at(registrar, seat, registrar->proposed_time);
        set_proposed(seat, snapshot);
        was_asked = was_asked && (snapshot->final || snapshot->request == registrar->request);
    }
    EACH_SEAT (seat, registrar) {
        seat->wishes_proposed = was_asked ? seat->wishes : seat->wishes_met;
    }
    registrar->request_proposed = was_asked ? registrar->request : registrar->request_judged;
}

/* Its last snapshot, unless a lead has judged that. */
static const Dt__Snapshot *leftover_of(const struct vault_seat *seat)
{
    const Dt__CheckpointReport *report = seat->report;
    const Dt__Snapshot *last =
        report->n_snapshots ? report->snapshots[report->n_snapshots - 1] : NULL;
    bool is_unjudged = last && last->final &&
                       ((last->found == DT__FOUND__FOUND_IN_USE && last->attempt) ||
                        last->found == DT__FOUND__FOUND_EDITED);
    return is_unjudged ? last : NULL;
}

static bool has_unseen_end(const struct registrar *registrar)
{
    bool is_unseen = !registrar->attempt;
    EACH_SEAT (seat, registrar) {
        is_unseen |= seat->report->attempt != registrar->attempt;
    }
    return is_unseen;
}

static void propose_leftovers(struct registrar *registrar)
{
    uint32_t attempt = all_idle_for(registrar);
    if (!attempt || attempt == registrar->leftovers_judged_for || !has_unseen_end(registrar) ||
        !has_all_there_is(registrar))
        return;
    const Dt__Version *base = newest_complete(registrar, NULL);
    bool has_any = false;
    version_set(&registrar->leftovers_base, base);
    EACH_SEAT (seat, registrar) {
        seat->changes = NULL;
        set_proposed(seat, leftover_of(seat));
        has_any |= seat->proposed != 0;
        if (seat_holding(seat, base))
            registrar->manifest_giver = (size_t)(seat - registrar->seats);
    }
    registrar->proposal = has_any ? OF_LEFTOVERS : NO_PROPOSAL;
    registrar->leftovers_judged_for = has_any ? 0 : attempt;
}

bool commit_wants_changes(const struct registrar *registrar, const struct vault_seat *seat)
{
    return registrar->proposal && !seat->changes &&
           (seat->proposed || commit_wants_manifest(registrar, seat));
}

bool commit_wants_manifest(const struct registrar *registrar, const struct vault_seat *seat)
{
    return registrar->proposal == OF_LEFTOVERS && registrar->leftovers_base.sequence &&
           seat == &registrar->seats[registrar->manifest_giver];
}

static const Dt__Snapshot *find_proposed(const struct vault_seat *seat)
{
    for (size_t i = 0; i < seat->report->n_snapshots; i++)
        if (seat->report->snapshots[i]->id == seat->proposed)
            return seat->report->snapshots[i];
    return NULL;
}

/* The members whose snapshots go into the version, in the order of their positions then. */
struct party {
    struct vault_seat **seats;
    struct share *shares;
    size_t count;
};

static void party_add(struct party *party, struct vault_seat *seat)
{
    uint32_t position = find_proposed(seat)->position;
    size_t at = party->count++;
    for (; at > 0 && party->shares[at - 1].position > position; at--) {
        party->seats[at] = party->seats[at - 1];
        party->shares[at] = party->shares[at - 1];
    }
    party->seats[at] = seat;
    party->shares[at] = (struct share){position, seat->changes};
}

/* A node that was cut off may have trained on from a version that the others have left behind. */
static bool goes_on_from(const Dt__Snapshot *snapshot, const Dt__Manifest *manifest)
{
    return version_compare(snapshot->start, manifest ? manifest->version : NULL) == 0 ||
           (manifest && manifest->made_in == snapshot->attempt &&
            version_compare(manifest->start, snapshot->start) == 0);
}

/* What a person has changed is taken alone, and as it is. Otherwise the latest attempt's files are.
 */
static void choose_leftovers(struct registrar *registrar, struct party *party,
                             const Dt__Manifest **before)
{
    uint32_t attempt = 0;
    bool any_edited = false, edits_go_on = false;
    EACH_SEAT (seat, registrar) {
        const Dt__Snapshot *snapshot = find_proposed(seat);
        bool is_edited = snapshot && snapshot->found == DT__FOUND__FOUND_EDITED;
        any_edited |= is_edited && !registrar->settings->awaited;
        edits_go_on |= is_edited && goes_on_from(snapshot, *before);
        if (snapshot && !is_edited && goes_on_from(snapshot, *before))
            attempt = MAX(attempt, snapshot->attempt);
    }
    EACH_SEAT (seat, registrar) {
        const Dt__Snapshot *snapshot = find_proposed(seat);
        if (!snapshot || (snapshot->found == DT__FOUND__FOUND_EDITED) != any_edited)
            continue;
        if (any_edited || (snapshot->attempt == attempt && goes_on_from(snapshot, *before)))
            party_add(party, seat);
    }
    if (any_edited && !edits_go_on)
        *before = NULL;
}

static struct evidence gather_evidence(const struct registrar *registrar, const struct party *party)
{
    struct evidence evidence = {.changed_at = -NEVER,
                                .seen_until = NEVER,
                                .went_on_at = NEVER,
                                .is_asked =
                                    registrar->proposal == OF_THIS_ATTEMPT &&
                                    registrar->request_proposed != registrar->request_judged,
                                .has_finished = true};
    for (size_t i = 0; i < party->count; i++) {
        int64_t heard_at = party->seats[i]->heard_at;
        const Dt__Snapshot *snapshot = find_proposed(party->seats[i]);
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
    evidence.has_finished &= party->count == registrar->count;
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

static bool is_named(const struct registrar *registrar, const char *path)
{
    for (size_t i = 0; i < registrar->layout.named.count; i++)
        if (file_path_is_within(registrar->layout.named.items[i], path))
            return true;
    return false;
}

/* Of leftovers, the version that they are laid over has accounted for some of the writes. */
static void learn_habits(struct registrar *registrar, const struct party *party,
                         const struct draft *draft, struct pool *pool)
{
    struct noted_write *writes = NULL;
    struct file_list before = manifest_files(draft->before);
    size_t count = 0;
    for (size_t i = 0; i < party->count; i++) {
        struct vault_seat *seat = party->seats[i];
        for (size_t k = 0; k < seat->changes->n_writes; k++) {
            const Dt__Write *write = seat->changes->writes[k];
            struct file_role role = {.path = write->path, .writer = party->shares[i].position};
            const Dt__File *file = role_file(&role, &draft->files),
                           *old = role_file(&role, &before);
            bool is_news = registrar->proposal == OF_LEFTOVERS
                               ? file && (!old || old->stamp != file->stamp)
                               : write->serial > seat->writes_heard;
            struct noted_write noted = {write, role.writer, moment(seat->changes_at, write->age_ms),
                                        is_named(registrar, write->path), old ? old->size : 0};
            if (is_news)
                POOL_APPEND(pool, writes, count, noted);
            seat->writes_heard = MAX(seat->writes_heard, write->serial);
        }
    }
    if (count)
        qsort(writes, count, sizeof *writes, compare_writes);
    for (size_t i = 0; i < count; i++)
        habits_note(&registrar->habits, writes[i]);
    habits_tidy(&registrar->habits, &draft->files, &before);
}

/* Returns whether the state is refused. */
static bool doubts(struct registrar *registrar, const struct draft *draft,
                   const struct evidence *evidence, struct registrar_news *news, struct pool *pool)
{
    bool is_over = evidence->seen_until == NEVER;
    bool is_vouched_for = evidence->is_asked || evidence->is_edited || evidence->has_finished;
    if (registrar->settings->settle_ms < 0 && !is_vouched_for &&
        (!is_over || evidence->has_failed)) {
        text_copy(registrar->doubted, sizeof registrar->doubted, ".");
        return true;
    }
    habits_confirm(&registrar->habits, is_vouched_for ? NEVER : evidence->went_on_at);
    if (!is_over)
        habits_note_pause(&registrar->habits);
    struct state state = {draft->files,
                          manifest_files(draft->before),
                          draft->number,
                          evidence->changed_at,
                          evidence->went_on_at,
                          evidence->seen_until,
                          evidence->steps >= STEADY_STEPS,
                          draft->present};
    struct doubt doubt =
        is_vouched_for ? (struct doubt){0} : judge_state(&registrar->habits, &state, pool);
    const char *told = doubt.why && !doubt.is_routine
                           ? pool_printf(pool, "%s: %s",
                                         is_over ? "the last save is NOT kept, as it is unfinished"
                                                 : "a save is not kept until it is finished",
                                         doubt.why)
                           : "";
    if (*told && !text_equal(told, registrar->doubt))
        news->doubt = registrar->doubt;
    text_copy(registrar->doubt, sizeof registrar->doubt, told);
    text_copy(registrar->doubted, sizeof registrar->doubted, doubt.why ? doubt.path : "");
    if (doubt.why && !is_over)
        registrar->judge_again_at =
            registrar->now + JUDGE_AGAIN_MS + (int64_t)draft->files.count / FILES_JUDGED_EACH_MS;
    return doubt.why;
}

static void commit_if_whole(struct registrar *registrar, const struct party *party,
                            struct draft *draft, struct registrar_news *news, struct pool *pool)
{
    struct evidence evidence = gather_evidence(registrar, party);
    const Dt__Snapshot *first = find_proposed(party->seats[0]);
    draft->start = first->start;
    for (size_t i = 0; i < party->count && party->count < first->members; i++)
        POOL_APPEND(pool, draft->present.positions, draft->present.count,
                    party->shares[i].position);
    draft->made_in = evidence.is_edited ? 0 : first->attempt;
    draft->number = draft->before ? draft->before->number + 1 : 1;
    draft->files =
        unite(manifest_files(draft->before), party->shares, party->count, draft->number, pool);
    resume_keep_unused_save(registrar, &draft->files, pool);
    learn_habits(registrar, party, draft, pool);
    if (doubts(registrar, draft, &evidence, news, pool)) {
        if (registrar->request_proposed != registrar->request_judged)
            text_copy(registrar->refusal, sizeof registrar->refusal, "a worker failed meanwhile");
        if (registrar->proposal == OF_THIS_ATTEMPT)
            resume_is_on_trial(registrar, &evidence, false, news);
        return;
    }
    const Dt__Manifest *manifest = version_make(registrar, draft, &evidence, news, pool);
    struct dt_err err;
    if (manifest && manifest_check(manifest, &err) < 0) {
        text_copy(registrar->refusal, sizeof registrar->refusal, err.msg);
        news->problem = registrar->refusal;
    } else if (manifest) {
        struct pool older = registrar->newest_pool; /* which the manifest points into */
        registrar->newest_pool = (struct pool){0};
        news->committed = registrar->newest = message_copy(&registrar->newest_pool, manifest);
        registrar->sequence = manifest->version->sequence;
        registrar->committed_at = registrar->now;
        pool_free(&older);
    }
}

static void conclude(struct registrar *registrar, struct registrar_news *news)
{
    AUTO(pool_free) struct pool pool = {0};
    struct party party = {POOL_NEW(&pool, struct vault_seat *, registrar->count),
                          POOL_NEW(&pool, struct share, registrar->count), 0};
    struct draft draft = {.before = registrar->sequence ? registrar->newest : registrar->base};
    if (registrar->proposal == OF_LEFTOVERS) {
        const Dt__Changes *given = registrar->seats[registrar->manifest_giver].changes;
        draft.before = registrar->leftovers_base.sequence
                           ? manifest_in_layout(&pool, given->manifest, &registrar->layout)
                           : NULL;
        choose_leftovers(registrar, &party, &draft.before);
        habits_load(&registrar->habits, draft.before, SIZE_MAX);
        registrar->leftovers_judged_for = all_idle_for(registrar);
    }
    EACH_SEAT (seat, registrar) {
        if (registrar->proposal == OF_THIS_ATTEMPT)
            party_add(&party, seat);
    }
    registrar->judge_again_at = 0;
    if (registrar->request_proposed != registrar->request_judged)
        *registrar->refusal = '\0';
    if (party.count)
        commit_if_whole(registrar, &party, &draft, news, &pool);
    EACH_SEAT (seat, registrar) {
        seat->judged = MAX(seat->judged, seat->proposed);
        seat->wishes_met = MAX(seat->wishes_met, seat->wishes_proposed);
    }
    registrar->request_judged = MAX(registrar->request_judged, registrar->request_proposed);
    registrar->proposal = NO_PROPOSAL;
}

/* An explicit commit fails at once if any member cannot copy its files. */
static void refuse_if_unable(struct registrar *registrar)
{
    const char *problem = NULL;
    EACH_SEAT (seat, registrar) {
        if (seat->report && *seat->report->problem && seat->report->attempt == registrar->attempt &&
            seat->report->problem_request == registrar->request)
            problem = seat->report->problem;
    }
    if (!problem || registrar->request == registrar->request_judged)
        return;
    text_copy(registrar->refusal, sizeof registrar->refusal, problem);
    registrar->request_judged = registrar->request;
    EACH_SEAT (seat, registrar) {
        seat->wishes_met = seat->wishes;
    }
}

static bool still_stands(const struct registrar *registrar)
{
    bool stands = registrar->proposal == OF_THIS_ATTEMPT ||
                  (all_idle_for(registrar) && version_compare(newest_complete(registrar, NULL),
                                                              &registrar->leftovers_base) == 0);
    EACH_SEAT (seat, registrar) {
        if (registrar->proposal == OF_THIS_ATTEMPT)
            stands &= seat->report->attempt == registrar->attempt;
        stands &= !seat->proposed || find_proposed(seat);
        if (commit_wants_manifest(registrar, seat))
            stands &= seat_holding(seat, &registrar->leftovers_base) != NULL;
    }
    return stands;
}

static bool has_all_changes(const struct registrar *registrar)
{
    EACH_SEAT (seat, registrar) {
        if (commit_wants_changes(registrar, seat))
            return false;
    }
    return true;
}

void commit_step(struct registrar *registrar, struct registrar_news *news)
{
    if (registrar->proposal && !still_stands(registrar))
        registrar->proposal = NO_PROPOSAL;
    if (registrar->proposal && has_all_changes(registrar))
        conclude(registrar, news);
    if (registrar->proposal || !registrar->knows_bucket)
        return;
    refuse_if_unable(registrar);
    if (registrar->attempt)
        propose(registrar);
    if (!registrar->proposal)
        propose_leftovers(registrar);
}

bool commit_is_done(const struct registrar *registrar)
{
    return !registrar->proposal && (!has_unseen_end(registrar) || !has_all_there_is(registrar) ||
                                    registrar->leftovers_judged_for == all_idle_for(registrar));
}

bool commit_is_hungry(const struct registrar *registrar)
{
    return !registrar->proposal &&
           (!registrar->sequence ||
            registrar->now - registrar->committed_at >= registrar->settings->settle_ms);
}
