#include "coordinator/supervise/trials.h"

#include "common/text.h"
#include "coordinator/results/fetch.h"
#include "coordinator/runs/curves.h"
#include "coordinator/runs/record.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/errands.h"
#include "coordinator/sweep/folder.h"
#include "lib/job/job_state.h"

/* Those of earlier runs, which are in no deal, count towards the median too. */
static void recall_scores(struct trials *trials, const Dt__Sweep *sweep,
                          const Dt__StoredSweep *book, struct pool *pool)
{
    trials->scores = POOL_NEW(pool, struct scores, sweep->n_trials + book->n_chosen);
    trials->score_count = sweep->n_trials;
    for (size_t i = 0; i < book->n_chosen; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        AUTO(history_free) struct history curves = {0};
        uint32_t number = book->chosen[i];
        size_t place = sweep_place_of(sweep, number);
        struct scores *scores =
            &trials->scores[place == NO_SUCH_TRIAL ? trials->score_count++ : place];
        curves_load(book_trial_path(&scratch, sweep->key, number, BOOK_CURVES), &curves);
        scores_read(scores, &curves, sweep->maximizes);
        if (book_load_trial(&scratch, sweep->key, number)->state ==
            DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED)
            scores->last_step = scores->reached;
    }
}

static int recall_card(struct trials *trials, const Dt__JobSpec *spec, size_t place,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *key = spec->sweep->key;
    uint32_t number = spec->sweep->trials[place]->number;
    struct card *card = &trials->dealer.cards[place];
    const Dt__StoredTrial *record = book_load_trial(&pool, key, number);
    struct whole_saves saves;
    if (checkpoint_cache_find_whole(&pool, book_trial_path(&pool, key, number, BOOK_SAVES), &saves,
                                    err) < 0)
        return -1;
    version_set(&card->on_laptop, saves.newest ? saves.newest->version : NULL);
    trials->has_begun |= record->n_turns && text_equal(record->run_id, spec->policy->run_id);
    card->is_finished =
        trial_is_done(record->state) || record->state == DT__TRIAL_STATE__TRIAL_STATE_FAILED;
    if (!card->is_finished && record->state != DT__TRIAL_STATE__TRIAL_STATE_STOPPED)
        return 0;
    card->place = CARD_HOME;
    return trial_put_in_place(trials->results, number, err);
}

/* For a sweep that this laptop did not begin, and knows only from a node. */
static int begin_book(const struct supervision *task, Dt__StoredSweep *book, struct pool *pool,
                      struct dt_err *err)
{
    const Dt__Sweep *sweep = task->spec->sweep;
    *book = (Dt__StoredSweep)DT__STORED_SWEEP__INIT;
    book->trials = sweep->trials;
    book->n_trials = sweep->n_trials;
    for (size_t i = 0; i < sweep->n_trials; i++)
        POOL_APPEND(pool, book->chosen, book->n_chosen, sweep->trials[i]->number);
    book->folder =
        path_absolute(pool, task->run->output ? task->run->output
                                              : path_join(pool, RESULTS_FOLDER, task->spec->id));
    book->score = task->spec->score;
    book->maximizes = sweep->maximizes;
    book->run_id = task->spec->policy->run_id;
    if (path_remove(book_folder(pool, sweep->key), err) < 0 ||
        sweep_folder_begin(book->folder, sweep->key, err) < 0)
        return -1;
    return book_save(sweep->key, book, err);
}

int trials_open(struct supervisor *supervisor, struct dt_err *err)
{
    struct pool *pool = &supervisor->pool;
    AUTO(pool_free) struct pool scratch = {0};
    const Dt__JobSpec *spec = supervisor->task.spec;
    Dt__StoredSweep *book = book_load(&scratch, spec->sweep->key, err);
    if (!book || (!text_equal(book->run_id, spec->policy->run_id) &&
                  begin_book(&supervisor->task, book, &scratch, err) < 0))
        return -1;
    struct trials *trials = supervisor->trials = POOL_NEW(pool, struct trials, 1);
    *trials = (struct trials){dealer_new(pool, spec->sweep), pool_string(pool, book->folder),
                              POOL_NEW(pool, bool, spec->sweep->n_trials + 1),
                              .is_others = !record_load(&scratch, spec->policy->run_id)};
    for (size_t i = 0; i < spec->sweep->n_trials; i++)
        if (recall_card(trials, spec, i, err) < 0)
            return -1;
    if (spec->sweep->stops_early)
        recall_scores(trials, spec->sweep, book, pool);
    return 0;
}

static const Dt__Hand *hand_told(const struct node_session *session)
{
    const Dt__JobStatus *job = session_job(session);
    return job ? job->hand : NULL;
}

static void note_home_elsewhere(struct supervisor *supervisor, uint32_t number)
{
    struct card *card = dealer_card(&supervisor->trials->dealer, number);
    Dt__StoredTrial record = DT__STORED_TRIAL__INIT;
    record.state = DT__TRIAL_STATE__TRIAL_STATE_ELSEWHERE;
    if (!card || card->place == CARD_HOME)
        return;
    *card = (struct card){CARD_HOME, .is_finished = true, .on_laptop = card->on_laptop};
    book_save_trial(supervisor->task.spec->sweep->key, number, &record, &(struct dt_err){0});
}

void trials_hear(struct node_session *session)
{
    struct supervisor *supervisor = session->supervisor;
    struct trials *trials = supervisor->trials;
    const Dt__Hand *told = hand_told(session);
    /* A node's word that a trial is finished counts only where another supervisor may have said so.
     */
    bool may_have_been_told = trials->is_others || supervisor->has_deferred;
    if (!told || (session->facts.released_at && !supervisor->is_finishing))
        return;
    for (size_t i = 0; i < told->n_home && may_have_been_told; i++)
        note_home_elsewhere(supervisor, told->home[i]);
    dealer_hear(&trials->dealer, &session->hand, told);
    trials->has_begun |= told->lanes > 0;
    session->is_given_up = false;
    session->stake_count = 0;
    if (!session->has_courier && !supervisor->closing) {
        session->has_courier = true;
        supervisor_spawn(supervisor, carry_trials, session);
    }
}

Dt__Deal *trials_deal(const struct node_session *session, struct pool *pool)
{
    const struct supervisor *supervisor = session->supervisor;
    bool may_hold_trials = session->hand.is_known && (session->facts.ran || session->hand.is_open);
    if (!supervisor->plan.leads || !hand_told(session) || !may_hold_trials)
        return NULL;
    return dealer_deal(&supervisor->trials->dealer, &session->hand, hand_told(session), pool);
}

/* How far the save of a trial on this node has got, if the laptop's copy is behind that; or 0. */
static int64_t unfetched_work_ms(const struct dealer *dealer, const Dt__TrialReport *report)
{
    const struct card *card = dealer_card(dealer, report->number);
    const Dt__Version *held = report->status ? report->status->held : NULL;
    bool is_ahead = card && card->place == CARD_BEGUN && held && version_has_save(held) &&
                    !version_same_save(held, &card->on_laptop) &&
                    version_compare(held, &card->on_laptop) > 0;
    return is_ahead ? MAX(held->trained_ms, 1) : 0;
}

static void add_stake(struct node_session *session, const struct card *card, int64_t trained_ms)
{
    session->stakes =
        xrealloc(session->stakes, (session->stake_count + 1) * sizeof *session->stakes);
    session->stakes[session->stake_count++] = (struct stake){card, trained_ms};
}

void trials_give_up(struct node_session *session)
{
    struct dealer *dealer = &session->supervisor->trials->dealer;
    const Dt__Hand *told = hand_told(session);
    if (session->is_given_up)
        return;
    session->is_given_up = true;
    /* What it did while nobody watched is not known. */
    bool was_watched = session->hand.is_known && session->facts.heard_at;
    for (const struct card *card = dealer->cards; card < dealer->cards + dealer->sweep->n_trials;
         card++) {
        bool is_its =
            card->holder == &session->hand || (!session->hand.is_known && session->facts.ran);
        if (is_its && card->place != CARD_HOME && (!was_watched || card->place == CARD_ENDED))
            add_stake(session, card, NEVER);
    }
    for (size_t i = 0; told && i < told->n_running; i++)
        if (unfetched_work_ms(dealer, told->running[i]))
            add_stake(session, dealer_card(dealer, told->running[i]->number),
                      unfetched_work_ms(dealer, told->running[i]));
    dealer_give_up(dealer, &session->hand);
    session->hand.is_open = false;
}

static bool has_stake_left(const struct node_session *session)
{
    for (const struct stake *stake = session->stakes;
         stake < session->stakes + session->stake_count; stake++)
        if (!stake->card->is_finished && stake->card->on_laptop.trained_ms < stake->trained_ms)
            return true;
    return false;
}

/* Whether it has, or may have, whole trials that are nowhere else. */
static bool may_hold_results(const struct node_session *session)
{
    const struct dealer *dealer = &session->supervisor->trials->dealer;
    bool is_watched = session->hand.is_known && session->facts.heard_at;
    if (!session->facts.ran)
        return false;
    if (!session->hand.is_known)
        return dealer_count(dealer, NULL, CARD_HOME) < dealer->sweep->n_trials;
    return dealer_count(dealer, &session->hand, CARD_ENDED) ||
           (!is_watched && (dealer_count(dealer, &session->hand, CARD_BEGUN) ||
                            dealer_count(dealer, &session->hand, CARD_DEALT)));
}

static bool holds_newer_saves(const struct node_session *session)
{
    const Dt__Hand *told = hand_told(session);
    for (size_t i = 0; told && i < told->n_running; i++) {
        const Dt__JobStatus *status = told->running[i]->status;
        bool is_saving = session->facts.is_leaving && status && !status->at_rest;
        if (is_saving || unfetched_work_ms(&session->supervisor->trials->dealer, told->running[i]))
            return true;
    }
    return false;
}

bool trials_await_node(const struct node_session *session)
{
    const struct dealer *dealer = &session->supervisor->trials->dealer;
    return node_is_answering(&session->supervisor->world, &session->facts) &&
           session->has_courier &&
           (dealer_count(dealer, &session->hand, CARD_ENDED) ||
            dealer_count(dealer, &session->hand, CARD_BEGUN) || session->has_new_shared_files);
}

static void describe_node(struct node_session *session)
{
    const struct supervisor *supervisor = session->supervisor;
    struct node_facts *node = &session->facts;
    node->is_worth_waiting_for = !session->is_given_up && may_hold_results(session);
    bool is_beyond_hope = node->released_at || (node->lost_at && !node->is_worth_waiting_for);
    if (is_beyond_hope && !supervisor->is_finishing)
        trials_give_up(session);
    node->holds_trials = session->is_given_up
                             ? has_stake_left(session)
                             : node->is_worth_waiting_for || holds_newer_saves(session);
    /* Its label must say that it may hold results before it can have any. */
    bool is_labelled = session->machine.used || !session->machine.provider->mark_used;
    bool is_ready = node->prepared && session->hand.lanes &&
                    !job_state_is_final(node->state_of_job) && !node->lost_at && !node->unfit &&
                    !node->released_at && !node->is_leaving;
    node->awaits_label = is_ready && !is_labelled;
    session->hand.is_open = is_ready && is_labelled;
    node->ran |= session->hand.is_open;
}

void trials_gather_facts(struct supervisor *supervisor)
{
    AUTO(pool_free) struct pool pool = {0};
    struct world *world = &supervisor->world;
    struct dealer *dealer = &supervisor->trials->dealer;
    struct hand **hands = POOL_NEW(&pool, struct hand *, world->node_count + 1);
    bool are_all_known = world->listed_at;
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        describe_node(session);
        hands[i] = &session->hand;
        are_all_known &= session->hand.is_known || session->is_given_up || !session->facts.ran;
    }
    world->has_begun = supervisor->trials->has_begun;
    bool deals = are_all_known && supervisor->plan.leads && !supervisor->is_finishing;
    world->waiting_trials = deals ? dealer_step(dealer, hands, world->node_count) : 0;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        bool has_any = session->hand.load || session->facts.holds_trials ||
                       session->has_new_shared_files ||
                       dealer_count(dealer, &session->hand, CARD_DEALT);
        world->nodes[i]->is_idle = deals && !world->waiting_trials && !has_any;
    }
    world->has_ended |= dealer_count(dealer, NULL, CARD_HOME) == dealer->sweep->n_trials;
}
