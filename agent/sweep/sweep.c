/* Which trials the node has, and what is told of them. */
#include "agent/sweep/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define DEAL_FILE "deal"

char *sweep_folder(struct pool *pool, const struct workspace *workspace, const char *job_id)
{
    return pool_printf(pool, "%s/.dtrain/sweeps/%s", workspace->path, job_id);
}

char *sweep_trial_folder(const struct sweep *sweep, struct pool *pool, uint32_t number)
{
    return path_join(pool, sweep->folder, trial_name(pool, number));
}

uint8_t *sweep_stage(const struct sweep *sweep, uint32_t number)
{
    size_t place = sweep_place_of(sweep->spec->sweep, number);
    return place == NO_SUCH_TRIAL ? NULL : &sweep->stages[place];
}

bool numbers_contain(const uint32_t *numbers, size_t count, uint32_t number)
{
    for (size_t i = 0; i < count; i++)
        if (numbers[i] == number)
            return true;
    return false;
}

struct sweep *sweep_hold(struct sweep *sweep)
{
    HOLD(&sweep->lock);
    sweep->references++;
    return sweep;
}

void sweep_release(struct sweep **reference)
{
    struct sweep *sweep = *reference;
    *reference = NULL;
    if (!sweep)
        return;
    monitor_lock(&sweep->lock);
    bool is_last = --sweep->references == 0;
    monitor_unlock(&sweep->lock);
    if (!is_last)
        return;
    job_release(&sweep->job);
    monitor_destroy(&sweep->lock);
    pool_free(&sweep->deal_pool);
    pool_free(&sweep->pool);
    free(sweep);
}

struct task {
    struct sweep *sweep;
    void (*work)(struct sweep *, void *);
    void *argument;
};

static void *run_task(void *argument)
{
    struct task task = *(struct task *)argument;
    free(argument);
    task.work(task.sweep, task.argument);
    monitor_lock(&task.sweep->lock);
    task.sweep->threads--;
    monitor_notify(&task.sweep->lock);
    monitor_unlock(&task.sweep->lock);
    sweep_release(&task.sweep);
    return NULL;
}

void sweep_spawn(struct sweep *sweep, void (*work)(struct sweep *, void *), void *argument)
{
    struct task *task = xcalloc(1, sizeof *task);
    *task = (struct task){sweep, work, argument};
    sweep->references++;
    sweep->threads++;
    pthread_detach(thread_start(run_task, task));
}

static void remove_folder(struct sweep *sweep, void *path)
{
    (void)sweep;
    path_remove(path, &(struct dt_err){0});
    free(path);
}

/* It is moved away at once, as the same trial may be dealt again. */
void sweep_discard(struct sweep *sweep, uint32_t number)
{
    AUTO(pool_free) struct pool pool = {0};
    uint8_t *stage = sweep_stage(sweep, number);
    if (!stage || *stage == TRIAL_ABSENT)
        return;
    for (struct trial *trial = sweep->live; trial; trial = trial->next)
        trial->is_unwanted |= trial->report.number == number;
    if (*stage == TRIAL_LIVE)
        return;
    *stage = TRIAL_ABSENT;
    const char *aside =
        pool_printf(&pool, "%s/discarded-%s", sweep->folder, text_random_hex(&pool, 8));
    if (rename(sweep_trial_folder(sweep, &pool, number), aside) == 0)
        sweep_spawn(sweep, remove_folder,
                    memcpy(xcalloc(strlen(aside) + 1, 1), aside, strlen(aside) + 1));
}

static void apply_deal(struct sweep *sweep)
{
    const Dt__Deal *deal = sweep->deal;
    for (size_t i = 0; i < sweep->spec->sweep->n_trials; i++)
        if (sweep->stages[i] == TRIAL_WAITING)
            sweep->stages[i] = TRIAL_ABSENT;
    for (size_t i = 0; i < deal->n_trials; i++) {
        uint8_t *stage = sweep_stage(sweep, deal->trials[i]);
        if (stage && *stage == TRIAL_ABSENT)
            *stage = TRIAL_WAITING;
    }
    for (size_t i = 0; i < deal->n_home; i++)
        sweep_discard(sweep, deal->home[i]);
    for (size_t i = 0; i < deal->n_unwanted; i++)
        sweep_discard(sweep, deal->unwanted[i]);
    monitor_notify(&sweep->lock);
}

static bool are_alike(const Dt__Deal *one, const Dt__Deal *other)
{
    AUTO(buf_free) struct buf left = {0}, right = {0};
    message_pack(one, &left);
    message_pack(other, &right);
    return left.len == right.len && memcmp(buf_text(&left), buf_text(&right), left.len) == 0;
}

void sweep_take_deal(struct sweep *sweep, const Dt__Deal *deal)
{
    HOLD(&sweep->lock);
    struct pool older = sweep->deal_pool;
    const Dt__Deal *before = sweep->deal;
    sweep->deal_pool = (struct pool){0};
    sweep->deal = message_copy(&sweep->deal_pool, deal);
    sweep->deal->format = message_format(&dt__deal__descriptor);
    struct dt_err ignored; /* only a restarted agent would lack it */
    if (!before || !are_alike(before, sweep->deal))
        message_save(path_join(&sweep->deal_pool, sweep->folder, DEAL_FILE), sweep->deal,
                     SURVIVES_CRASH, &ignored);
    pool_free(&older);
    apply_deal(sweep);
}

static void take_up_trials(struct sweep *sweep)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    struct dt_err ignored; /* a trial that is not found is dealt again */
    folder_make(sweep->folder, 0700, &ignored);
    folder_list(&pool, AT_FDCWD, sweep->folder, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        const char *folder = path_join(&scratch, sweep->folder, names.items[i]);
        const Dt__TrialReport *report = trial_load_report(&scratch, folder, &ignored);
        uint8_t *stage = report ? sweep_stage(sweep, report->number) : NULL;
        if (stage)
            *stage = report->has_ended ? TRIAL_ENDED : TRIAL_INTERRUPTED;
        if (text_after(names.items[i], "discarded-"))
            path_remove(folder, &ignored);
    }
    sweep->deal = message_load(&sweep->deal_pool, &dt__deal__descriptor,
                               path_join(&pool, sweep->folder, DEAL_FILE), &ignored);
}

struct sweep *sweep_open(struct local_node *node, struct job *job)
{
    const Dt__JobSpec *spec = job_spec(job);
    if (!spec->sweep)
        return NULL;
    struct sweep *sweep = xcalloc(1, sizeof *sweep);
    *sweep = (struct sweep){node, job_hold(job), spec, .references = 1, .grace_ms = -1};
    sweep->folder = sweep_folder(&sweep->pool, &node->workspace, spec->id);
    sweep->stages = pool_alloc(&sweep->pool, spec->sweep->n_trials + 1);
    monitor_init(&sweep->lock);
    take_up_trials(sweep);
    HOLD(&sweep->lock);
    if (sweep->deal)
        apply_deal(sweep);
    sweep_spawn(sweep, lanes_oversee, NULL);
    return sweep;
}

void sweep_close(struct sweep *sweep)
{
    HOLD(&sweep->lock);
    sweep->closed = true;
    monitor_notify(&sweep->lock);
    int64_t deadline = clock_after(sweep->spec->grace_ms + MINUTES(1));
    while (sweep->threads && monitor_wait(&sweep->lock, deadline)) {
    }
}

static size_t count_at(const struct sweep *sweep, enum trial_stage stage)
{
    size_t count = 0;
    for (size_t i = 0; i < sweep->spec->sweep->n_trials; i++)
        count += sweep->stages[i] == stage;
    return count;
}

static bool has_unended(const struct sweep *sweep)
{
    return sweep->live || (sweep->lanes && count_at(sweep, TRIAL_INTERRUPTED));
}

int sweep_await_stop(struct sweep *sweep, int64_t grace_ms, int64_t deadline, struct dt_err *err)
{
    HOLD(&sweep->lock);
    sweep->is_stopping = true;
    sweep->grace_ms = grace_ms;
    monitor_notify(&sweep->lock);
    while (has_unended(sweep))
        if (!monitor_wait(&sweep->lock, deadline))
            return dt_fail(err, DT_ESTATE, "`dtrain status` to see them",
                           "its trials have not ended");
    return 0;
}

static Dt__Hand *describe_hand(struct sweep *sweep, struct pool *pool)
{
    Dt__Hand *hand = NEW_MESSAGE(pool, hand);
    hand->lanes = sweep->lanes;
    for (size_t i = 0; i < sweep->spec->sweep->n_trials; i++) {
        uint32_t number = sweep->spec->sweep->trials[i]->number;
        if (sweep->stages[i] == TRIAL_WAITING)
            POOL_APPEND(pool, hand->waiting, hand->n_waiting, number);
        else if (sweep->stages[i] == TRIAL_ENDED)
            POOL_APPEND(pool, hand->ended, hand->n_ended, number);
        else if (sweep->stages[i] != TRIAL_ABSENT)
            POOL_APPEND(pool, hand->begun, hand->n_begun, number);
    }
    for (struct trial *trial = sweep->live; trial; trial = trial->next)
        if (trial->job)
            POOL_APPEND(pool, hand->running, hand->n_running, trial_report(trial, pool));
    hand->n_home = sweep->deal ? sweep->deal->n_home : 0;
    if (hand->n_home)
        hand->home = pool_copy(pool, sweep->deal->home, hand->n_home * sizeof *hand->home);
    return hand;
}

void sweep_amend_status(struct sweep *sweep, struct pool *pool, Dt__JobStatus *status)
{
    HOLD(&sweep->lock);
    const Dt__Hand *hand = status->hand = describe_hand(sweep, pool);
    if (job_state_is_final(status->state)) {
        status->state = has_unended(sweep) ? DT__JOB_STATE__JOB_STOPPING : status->state;
        status->waiting_for = "";
        return;
    }
    if (!status->prepared)
        return;
    status->state = DT__JOB_STATE__JOB_RUNNING;
    status->waiting_for =
        pool_printf(pool, "%zu trial%s running, %zu waiting, %zu not yet fetched", hand->n_begun,
                    text_plural(hand->n_begun), hand->n_waiting, hand->n_ended);
    for (size_t i = 0; i < hand->n_running; i++) {
        Dt__JobStatus *own = hand->running[i]->status;
        for (size_t k = 0; k < own->n_workers; k++) {
            Dt__Worker *worker = message_copy(pool, own->workers[k]);
            worker->last_line = pool_printf(
                pool, "%s: %s", trial_name(pool, hand->running[i]->number), worker->last_line);
            POOL_APPEND(pool, status->workers, status->n_workers, worker);
        }
    }
}

/* A node that has worked through its share is as one whose job is over, and so ends its bill. */
void sweep_amend_condition(struct sweep *sweep, struct job_condition *condition)
{
    HOLD(&sweep->lock);
    bool has_work = has_unended(sweep) || (!condition->over && count_at(sweep, TRIAL_WAITING));
    condition->has_run = sweep->deal;
    condition->over = sweep->deal ? !has_work : condition->over;
    if (sweep->live && !sweep->is_leaving)
        condition->active_at = clock_ms();
}
