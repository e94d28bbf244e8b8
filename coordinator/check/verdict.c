/* From a check's figures to who is bad or slow. docs/reference/check.md lists the rules. */
#include "coordinator/check/check.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"

#define DIGITS "0123456789"
#define VRAM_SLACK 0.9
#define FULL_DISK_MIB 16.0
#define LOW_DISK_MIB 5120.0
#define SLOW_DISK_BYTES_PER_S 50e6
#define LOW_SHM_MIB 512.0
#define SLOW_SHARE 0.5                      /* of what is usual in this cluster */
#define FAST_ENOUGH_BYTES_PER_S (2.5e9 / 8) /* beyond this, the measuring itself sets the pace */

enum {
    NARROW_PCIE = 4
};

void check_add_concern(struct check *check, enum severity severity, const struct node *node,
                       const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct concern concern = {severity, node, .text = pool_vprintf(check->pool, format, args)};
    va_end(args);
    POOL_APPEND(check->pool, check->concerns, check->concern_count, concern);
}

/* "RTX 4090" is "NVIDIA GeForce RTX 4090". Only the word with the number is compared, up to the
 * end of that number, as the rest is spelled in too many ways. */
static bool is_same_model(struct pool *pool, const char *advertised, const char *found)
{
    char *rest = pool_string(pool, advertised);
    for (char *word; (word = text_split(&rest, ' '));) {
        char *number = word + strcspn(word, DIGITS);
        if (!*number)
            continue;
        number[strspn(number, DIGITS)] = '\0';
        for (const char *at = found; (at = strstr(at, word)); at++)
            if (!isdigit((unsigned char)at[strlen(word)]) &&
                (at == found || !isdigit((unsigned char)at[-1])))
                return true;
        return false;
    }
    return true;
}

static void judge_gpu(struct check *check, const struct node *node, const Dt__Gpu *gpu)
{
    const struct offer *terms = &node->machine.terms;
    if (*gpu->problem)
        check_add_concern(check, text_equal(gpu->health, "failed") ? SEVERITY_BAD : SEVERITY_SLOW,
                          node, "GPU %u is %s: %s", gpu->index,
                          text_equal(gpu->health, "failed") ? "unhealthy" : gpu->health,
                          gpu->problem);
    /* A job may do well enough on the wrong GPU, so only `check` fails for it. */
    enum severity cheated = check->thorough ? SEVERITY_BAD : SEVERITY_SLOW;
    if (terms->gpu_name && *gpu->name && !is_same_model(check->pool, terms->gpu_name, gpu->name))
        check_add_concern(check, cheated, node, "GPU %u is %s, and was rented as %s", gpu->index,
                          gpu->name, terms->gpu_name);
    else if (gpu->memory_total_mib / 1024 < terms->vram_gb * VRAM_SLACK)
        check_add_concern(check, cheated, node, "GPU %u has %.0f GiB, and was rented with %.0f",
                          gpu->index, gpu->memory_total_mib / 1024, terms->vram_gb);
    /* An idle GPU may narrow its link, so this is not a fault. */
    if (gpu->pcie_width && gpu->pcie_width <= NARROW_PCIE && gpu->pcie_width < gpu->pcie_full_width)
        check_add_concern(check, SEVERITY_SLOW, node, "GPU %u has %u of its %u PCIe lanes",
                          gpu->index, gpu->pcie_width, gpu->pcie_full_width);
}

static void judge_machine(struct check *check, const struct node *node,
                          const Dt__CheckResult *machine)
{
    const struct strings given = {check->party->env, check->party->n_env};
    if ((double)machine->n_gpus < node->machine.terms.gpus &&
        !env_get(&given, "CUDA_VISIBLE_DEVICES"))
        check_add_concern(check, SEVERITY_BAD, node, "it has %zu of the %.0f GPUs that were rented",
                          machine->n_gpus, node->machine.terms.gpus);
    if (*machine->gpu_error)
        check_add_concern(check, check->thorough ? SEVERITY_BAD : SEVERITY_SLOW, node, "%s",
                          machine->gpu_error);
    for (size_t i = 0; i < machine->n_gpus; i++)
        judge_gpu(check, node, machine->gpus[i]);
    if (*machine->problem)
        check_add_concern(check, SEVERITY_BAD, node, "%s", machine->problem);
    else if (machine->disk_free_mib < LOW_DISK_MIB)
        check_add_concern(check,
                          machine->disk_free_mib < FULL_DISK_MIB ? SEVERITY_BAD : SEVERITY_SLOW,
                          node, "its disk has only %.0f MiB free", machine->disk_free_mib);
    if (machine->disk_bytes_per_s < SLOW_DISK_BYTES_PER_S)
        check_add_concern(check, SEVERITY_SLOW, node, "its disk writes only %.0f MB a second",
                          machine->disk_bytes_per_s / 1e6);
    if (machine->shm_mib < LOW_SHM_MIB && (machine->n_gpus || check->thorough))
        check_add_concern(check, SEVERITY_SLOW, node,
                          "/dev/shm has only %.0f MiB free, and data loaders and NCCL use it",
                          machine->shm_mib);
}

static int compare_rates(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* A slow node drags down every link that it is on, so each node is rated by its best. */
static void judge_rates(struct check *check, bool sending)
{
    double *best = POOL_NEW(check->pool, double, check->count);
    for (size_t i = 0; i < check->count; i++) {
        for (size_t k = 0; k < check->nodes[i].link_count; k++) {
            const Dt__LinkResult *link = check->nodes[i].links[k];
            size_t rated = sending ? i : link->peer;
            best[rated] = fmax(best[rated], link->bytes_per_s);
        }
    }
    double *sorted = pool_copy(check->pool, best, check->count * sizeof *best);
    qsort(sorted, check->count, sizeof *sorted, compare_rates);
    double usual = sorted[check->count / 2];
    for (size_t i = 0; i < check->count && check->count > 2; i++)
        if (best[i] > 0 && best[i] < fmin(usual * SLOW_SHARE, FAST_ENOUGH_BYTES_PER_S))
            check_add_concern(check, SEVERITY_SLOW, check->nodes[i].node,
                              "it %s at %s, and the others at about %s",
                              sending ? "sends" : "receives", check_rate(check->pool, best[i]),
                              check_rate(check->pool, usual));
}

/* Whether every link that it is on has failed, while some other works. */
static bool is_cut_off(const struct check *check, size_t position)
{
    bool any_works = false;
    for (size_t i = 0; i < check->count; i++) {
        for (size_t k = 0; k < check->nodes[i].link_count; k++) {
            const Dt__LinkResult *link = check->nodes[i].links[k];
            if (!*link->problem && (i == position || link->peer == position))
                return false;
            any_works = any_works || !*link->problem;
        }
    }
    return any_works;
}

static void judge_links(struct check *check, size_t position)
{
    const struct node_check *from = &check->nodes[position];
    uint32_t own = from->node->machine.index;
    if (from->link_count && is_cut_off(check, position)) {
        check_add_concern(check, SEVERITY_BAD, from->node, "it has no route to any other: %s",
                          from->links[0]->problem);
        check->concerns[check->concern_count - 1].unreached = from->node;
        return;
    }
    for (size_t i = 0; i < from->link_count; i++) {
        const Dt__LinkResult *link = from->links[i];
        uint32_t peer = check->nodes[link->peer].node->machine.index;
        if (*link->problem && !is_cut_off(check, link->peer) &&
            !check->nodes[link->peer].node->failed) {
            check_add_concern(check, SEVERITY_BAD, NULL, "node %u has no route to %s", own,
                              link->problem);
            check->concerns[check->concern_count - 1].unreached = check->nodes[link->peer].node;
        } else if (link->route == DT__ROUTE__ROUTE_RELAY && own < peer) {
            check_add_concern(
                check, SEVERITY_SLOW, NULL,
                "nodes %u and %u cannot meet, so node %u relays, and is billed for it", own, peer,
                check->nodes[link->relay].node->machine.index);
        }
    }
}

/* What a rank reports when another has failed. */
static bool is_an_effect(const Dt__CheckResult *all_reduce)
{
    return strstr(all_reduce->problem, "remote process") ||
           strstr(all_reduce->problem, "did not finish");
}

/* Before a job, a failure that every node shares may be the check's own or beside the point. */
static void judge_cuda(struct check *check, const struct node_check *node)
{
    bool works_somewhere = false, nccl_somewhere = false;
    for (const struct node_check *other = check->nodes; other < check->nodes + check->count;
         other++) {
        works_somewhere |=
            other->gpus && other->machine && other->machine->n_gpus && !*other->gpus->problem;
        nccl_somewhere |= other->gpus && *other->gpus->nccl_library;
    }
    const Dt__CheckResult *gpus = node->gpus, *sum = node->all_reduce;
    if (gpus && *gpus->problem)
        check_add_concern(check,
                          check->thorough || works_somewhere || gpus->wrong_sums ? SEVERITY_BAD
                                                                                 : SEVERITY_SLOW,
                          node->node, "CUDA fails on %s", gpus->problem);
    else if (gpus && node->machine && node->machine->n_gpus && !*gpus->nccl_library &&
             nccl_somewhere)
        check_add_concern(check, SEVERITY_SLOW, node->node, "it has no NCCL, and others have");
    if (sum && *sum->problem && !is_an_effect(sum))
        check_add_concern(check, check->thorough || sum->wrong_sums ? SEVERITY_BAD : SEVERITY_SLOW,
                          node->node, "NCCL fails on %s", sum->problem);
}

static void judge_stalled_all_reduce(struct check *check)
{
    const char *effect = NULL;
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        if (node->all_reduce && *node->all_reduce->problem && !is_an_effect(node->all_reduce))
            return;
        if (node->all_reduce && *node->all_reduce->problem)
            effect = node->all_reduce->problem;
    }
    if (effect)
        check_add_concern(check, check->thorough ? SEVERITY_BAD : SEVERITY_SLOW, NULL,
                          "NCCL fails, and no one node shows why: %s", effect);
}

void check_judge(struct check *check)
{
    if (check->blocked && !check->mesh)
        check_add_concern(check, SEVERITY_BAD, NULL,
                          "the mesh is off, and NCCL and Gloo would fail without it: %s",
                          check->blocked);
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        if (node->node->failed)
            check_add_concern(check, SEVERITY_BAD, node->node, "%s", node->node->err.msg);
        if (node->machine)
            judge_machine(check, node->node, node->machine);
        judge_links(check, (size_t)(node - check->nodes));
        judge_cuda(check, node);
    }
    judge_stalled_all_reduce(check);
    if (check->count) {
        judge_rates(check, true);
        judge_rates(check, false);
    }
}

bool check_passed(const struct check *check)
{
    for (size_t i = 0; i < check->concern_count; i++)
        if (check->concerns[i].severity == SEVERITY_BAD)
            return false;
    return true;
}

double check_bus_bytes_per_s(const struct check *check)
{
    double least = NAN;
    uint32_t passed = 0;
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        if (node->all_reduce && !*node->all_reduce->problem) {
            least = fmin(least, node->all_reduce->bus_bytes_per_s);
            passed += (uint32_t)node->machine->n_gpus;
        }
    }
    return passed == check->ranks ? least : NAN;
}
