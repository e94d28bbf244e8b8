/* A machine's thread in a sweep, which carries its trials' files to and from the laptop. */
#include "coordinator/supervise/trials.h"

#include "common/text.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/errands.h"
#include "coordinator/sweep/report.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define PAUSE_MS 50
#define RETRY_MS SECONDS(1)
/* A look costs traffic, so a trial that has run for long is looked at less often. */
#define LEAST_LOOK_MS 500
#define MOST_LOOK_MS SECONDS(30)
#define SHARED_FILES_MS SECONDS(30)

enum {
    LOOKS_IN_A_LIFE = 100,
    MOST_FAILURES = 5,
    SHOWN_WIDTH = 100
};

enum errand_kind {
    NO_ERRAND,
    SEND_SAVE,
    LOOK,
    BRING_HOME
};

struct order {
    enum errand_kind kind;
    size_t place;
    bool wants_save;
};

static bool has_new_save(const struct node_session *session, const struct card *card,
                         uint32_t number)
{
    const Dt__JobStatus *job = session_job(session);
    bool is_urgent = session->facts.unfit || session->facts.is_leaving;
    for (size_t i = 0; job && job->hand && i < job->hand->n_running; i++) {
        const Dt__JobStatus *status = job->hand->running[i]->status;
        if (job->hand->running[i]->number == number && status)
            return version_compare(status->held, &card->on_laptop) > 0 &&
                   (is_urgent || (!status->copies_wait && !clock_left(card->copy_at)));
    }
    return false;
}

static enum errand_kind errand_for(const struct node_session *session, size_t place)
{
    const struct trials *trials = session->supervisor->trials;
    const struct card *card = &trials->dealer.cards[place];
    if (card->holder != &session->hand || trials->is_in_use[place])
        return NO_ERRAND;
    if (card->place == CARD_ENDED)
        return BRING_HOME;
    if (card->place == CARD_DEALT && card->lacks_save && !card->is_recalled)
        return SEND_SAVE;
    bool is_due = card->place == CARD_BEGUN &&
                  (!clock_left(card->look_at) ||
                   has_new_save(session, card, trials->dealer.sweep->trials[place]->number));
    return is_due ? LOOK : NO_ERRAND;
}

/* The trials take turns, so that one that saves often holds up no other. */
static struct order take_order(struct node_session *session, size_t after)
{
    struct supervisor *supervisor = session->supervisor;
    struct trials *trials = supervisor->trials;
    size_t count = trials->dealer.sweep->n_trials;
    HOLD(&supervisor->lock);
    bool may_act = (supervisor->plan.leads || supervisor->is_finishing) && !supervisor->closing &&
                   node_is_answering(&supervisor->world, &session->facts);
    for (size_t i = 1; i <= count && may_act; i++) {
        size_t place = (after + i) % count;
        enum errand_kind kind = errand_for(session, place);
        if (!kind)
            continue;
        trials->is_in_use[place] = true;
        trials->couriers_at_work++;
        return (struct order){kind, place,
                              has_new_save(session, &trials->dealer.cards[place],
                                           trials->dealer.sweep->trials[place]->number)};
    }
    return (struct order){NO_ERRAND, after, false};
}

static void weigh_scores(struct supervisor *supervisor, const struct errand *errand, size_t place)
{
    struct trials *trials = supervisor->trials;
    struct scores *scores = &trials->scores[place];
    const Dt__Progress *progress = errand->record->progress;
    scores->last_step = progress && progress->total_steps > 0 ? progress->total_steps : 0;
    scores_read(scores, &errand->curves, errand->spec->sweep->maximizes);
    if (errand->record->state == DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED)
        scores->last_step = scores->reached;
    else
        trials->dealer.cards[place].is_trailing |=
            scores_trail(trials->scores, trials->score_count, place);
}

static void announce(struct supervisor *supervisor, const struct errand *errand)
{
    struct pool *pool = errand->pool;
    const struct dealer *dealer = &supervisor->trials->dealer;
    const Dt__StoredTrial *record = errand->record;
    AUTO(json_free)
    cJSON *json = trial_to_json(sweep_find_trial(dealer->sweep, errand->number), record, NULL);
    const char *details = *record->cause ? record->cause : trial_metrics_text(pool, json);
    const char *text = pool_printf(
        pool, "%s %s (%s)%s%s", trial_name(pool, errand->number), trial_state_name(record->state),
        text_shorten(pool, text_printable(pool, trial_params_text(pool, json)), SHOWN_WIDTH),
        *details ? ": " : "", details);
    ledger_note(&supervisor->ledger, DT__EVENT_KIND__EVENT_TRIAL, text);
    say("[%zu/%zu] %s", dealer_count(dealer, NULL, CARD_HOME), dealer->sweep->n_trials, text);
    if (*record->last_lines)
        say_quoted(stderr, record->last_lines);
    const char *score = errand->spec->score;
    bool lacks_score = *score && record->state == DT__TRIAL_STATE__TRIAL_STATE_SUCCEEDED &&
                       !cJSON_IsNumber(json_get(json_get(json, "metrics"), score));
    if (lacks_score && !supervisor->trials->has_missed_score)
        say_warning("it has printed no %s, by which --best ranks", score);
    supervisor->trials->has_missed_score |= lacks_score;
}

static void report_back(struct node_session *session, const struct errand *errand,
                        struct order order, bool is_done, const Dt__Version *on_laptop)
{
    struct supervisor *supervisor = session->supervisor;
    struct trials *trials = supervisor->trials;
    struct card *card = &trials->dealer.cards[order.place];
    HOLD(&supervisor->lock);
    trials->is_in_use[order.place] = false;
    trials->couriers_at_work--;
    /* It may have been dealt to another node meanwhile, which must have this save too. */
    card->lacks_save |=
        card->place == CARD_DEALT && version_compare(on_laptop, &card->on_laptop) > 0;
    card->on_laptop = *on_laptop;
    int64_t ran_ms = errand->report ? errand->report->ran_ms : 0;
    card->look_at = clock_after(MIN(MAX(ran_ms / LOOKS_IN_A_LIFE, LEAST_LOOK_MS), MOST_LOOK_MS));
    if (order.wants_save)
        card->copy_at = clock_after(
            is_done ? MAX(errand->spec->checkpoints->copy_every_ms, LEAST_LOOK_MS) : RETRY_MS);
    if (!is_done)
        return;
    trials->moved_at = clock_ms();
    if (order.kind == SEND_SAVE && card->holder == &session->hand)
        card->lacks_save = false;
    if (order.kind != SEND_SAVE && trials->scores)
        weigh_scores(supervisor, errand, order.place);
    if (order.kind == BRING_HOME) {
        *card = (struct card){CARD_HOME, .on_laptop = *on_laptop,
                              .is_finished =
                                  errand->record->state != DT__TRIAL_STATE__TRIAL_STATE_STOPPED};
        session->has_new_shared_files = true;
        announce(supervisor, errand);
    }
    supervisor->directives += order.kind == SEND_SAVE;
    supervisor_wake(supervisor);
}

static int run_errand(struct errand *errand, struct order order, Dt__Version *on_laptop,
                      struct dt_err *err)
{
    if (order.kind == SEND_SAVE)
        return errand_send_save(errand, err);
    if (errand_look(errand, err) < 0)
        return -1;
    const Dt__TrialReport *report = errand->report;
    if (order.kind == LOOK)
        return order.wants_save && !report->has_ended ? errand_fetch_save(errand, on_laptop, err)
                                                      : 0;
    if (!report->has_ended)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "it has not ended");
    bool will_go_on = report->status->state == DT__JOB_STATE__JOB_STOPPED && !report->verdict;
    if (will_go_on && errand_fetch_save(errand, on_laptop, err) < 0)
        return -1;
    return errand_bring_home(errand, err);
}

static int carry_out(struct node_session *session, struct node *node, struct order order,
                     struct dt_err *err)
{
    struct supervisor *supervisor = session->supervisor;
    const Dt__JobSpec *spec = supervisor->task.spec;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(errand_free)
    struct errand errand = {&pool, node, spec, supervisor->trials->results,
                            .number = spec->sweep->trials[order.place]->number};
    monitor_lock(&supervisor->lock);
    Dt__Version on_laptop = supervisor->trials->dealer.cards[order.place].on_laptop;
    errand.price = session->facts.price / MAX(session->hand.lanes, 1);
    monitor_unlock(&supervisor->lock);
    int result = run_errand(&errand, order, &on_laptop, err);
    report_back(session, &errand, order, result == 0, &on_laptop);
    return result < 0 ? dt_wrap(err, "%s", trial_name(&pool, errand.number)) : 0;
}

/* Looking for them walks the whole machine, so it is done now and then, and before the machine
 * goes. */
static int fetch_shared_files(struct node_session *session, struct node *node, int64_t *due_at,
                              struct dt_err *err)
{
    struct supervisor *supervisor = session->supervisor;
    monitor_lock(&supervisor->lock);
    bool is_last_chance = !session->hand.load || supervisor->is_finishing || session->facts.unfit;
    bool is_due = session->has_new_shared_files && (is_last_chance || !clock_left(*due_at)) &&
                  node_is_answering(&supervisor->world, &session->facts);
    supervisor->trials->couriers_at_work += is_due;
    monitor_unlock(&supervisor->lock);
    if (!is_due)
        return 0;
    int result = sweep_fetch_shared_files(node, supervisor->trials->results, err);
    *due_at = clock_after(SHARED_FILES_MS);
    HOLD(&supervisor->lock);
    supervisor->trials->couriers_at_work--;
    session->has_new_shared_files = result < 0;
    supervisor_wake(supervisor);
    return result;
}

/* A trial that cannot be kept on the laptop, as on a full disk, is not worth paying for. */
static void note_failure(struct node_session *session, struct order order, int *failures,
                         const struct dt_err *err)
{
    struct supervisor *supervisor = session->supervisor;
    if (dt_err_is_transient(err) || ++*failures != MOST_FAILURES)
        return;
    say_warning("node %u: %s", session->facts.slot, err->msg);
    HOLD(&supervisor->lock);
    if (order.kind != LOOK)
        supervisor->fatal =
            pool_printf(&supervisor->pool, "its files cannot be copied: %s", err->msg);
}

/* Until a call fails. */
static void carry_while_it_answers(struct node_session *session, int *failures)
{
    AUTO(node_free) struct node node;
    struct order order = {NO_ERRAND, SIZE_MAX, false};
    struct dt_err err;
    int64_t shared_at = clock_after(SHARED_FILES_MS);
    session_open(session, &node);
    node.effort = RESTART_ONLY;
    while (session_pause(session, order.kind ? 0 : PAUSE_MS)) {
        order = take_order(session, order.place);
        if ((order.kind ? carry_out(session, &node, order, &err)
                        : fetch_shared_files(session, &node, &shared_at, &err)) < 0) {
            note_failure(session, order, failures, &err);
            return;
        }
        if (order.kind == BRING_HOME)
            *failures = 0;
    }
}

void carry_trials(void *argument)
{
    struct node_session *session = argument;
    int failures = 0;
    for (int64_t pause_ms = 0; session_pause(session, pause_ms); pause_ms = RETRY_MS)
        carry_while_it_answers(session, &failures);
}
