#define _GNU_SOURCE
#include "lib/checkpoint/save_choice.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "lib/checkpoint/save_layout.h"

#define BURST_NS 500000000LL /* between two files of one save, besides the time to write one */
#define SLOWEST_NS_PER_BYTE 50
#define LEAST_DWARFING_BYTES 4096
#define LARGEST_COUNTER_BYTES (64 * KIB)
#define SAME_STEP_NS 60000000000LL

/* What a file of tensors is seen to hold. */
enum {
    HOLDS_UNKNOWN = 0,
    HOLDS_TENSORS = 1,
    HOLDS_WEIGHTS = HOLDS_TENSORS | 2,
    HOLDS_OPTIMIZER = HOLDS_TENSORS | 4,
    HOLDS_BOTH = HOLDS_WEIGHTS | HOLDS_OPTIMIZER
};

static unsigned contents_of(const Dt__File *file)
{
    switch (file->format) {
    case DT__FILE_FORMAT__FORMAT_BARE_TENSORS:
        return HOLDS_TENSORS;
    case DT__FILE_FORMAT__FORMAT_WEIGHTS:
        return HOLDS_WEIGHTS;
    case DT__FILE_FORMAT__FORMAT_OPTIMIZER:
        return HOLDS_OPTIMIZER;
    case DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER:
        return HOLDS_BOTH;
    default:
        return HOLDS_UNKNOWN;
    }
}

bool file_has_tensors(const Dt__File *file)
{
    return file->format == DT__FILE_FORMAT__FORMAT_TENSORS || contents_of(file);
}

bool format_holds_a_model(Dt__FileFormat format)
{
    return contents_of(&(Dt__File){.format = format}) > HOLDS_TENSORS;
}

/* How much a file looks like something to resume from. */
enum likeness {
    NO_SAVE,
    DESCRIPTION,
    ANY_DATA,
    TENSORS,
    TRAINERS_TENSORS /* it resumes from nothing else, such as the folder of a save_model() */
};

struct candidate {
    const Dt__File *file;
    const char *root; /* the named folder that it is in, or NULL if none is named */
    enum likeness likeness;
    unsigned contents;
    bool holds_less; /* than another does, so it is at most a part of a save */
};

static const char *below_root(const struct candidate *candidate)
{
    const char *path = candidate->file->path;
    return candidate->root && *candidate->root ? path_below(candidate->root, path) : path;
}

/* As last.pt.tmp or tmp_step-10/, but not all that lies in a folder called tmp. */
static bool is_named_as_a_draft(struct pool *pool, const char *path)
{
    static const char *const words[] = {"tmp", "temp", "partial", NULL};
    bool is_draft = name_has_word(path_base(path), words);
    while (!is_draft && *(path = path_folder(pool, path)))
        is_draft = name_is_numbered(path) && name_has_word(path_base(path), words);
    return is_draft;
}

static enum likeness judge_likeness(const struct file_list *files,
                                    const struct candidate *candidate)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__File *file = candidate->file;
    const char *path = file->path, *folder = layout_trainer_folder(&pool, path);
    bool is_unfinished =
        file->format == DT__FILE_FORMAT__FORMAT_CUT || layout_says_unfinished(&pool, files, path);
    if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->use || file->aside || is_unfinished ||
        (file->is_early && !candidate->root) || path_was_set_aside(below_root(candidate)))
        return NO_SAVE;
    if (is_named_as_a_draft(&pool, below_root(candidate)))
        return candidate->root || file->is_repeated ? DESCRIPTION : NO_SAVE;
    if (folder && layout_folder_has(&pool, files, folder, TRAINER_MARKER))
        return TRAINERS_TENSORS;
    if (file_has_tensors(file) ||
        name_ends_with_any(path, (const char *[]){".pt", ".pth", ".ckpt", ".bin", ".safetensors",
                                                  ".distcp", NULL}))
        return TENSORS;
    if (file->format == DT__FILE_FORMAT__FORMAT_PICTURE ||
        name_ends_with_any(path, (const char *[]){".png", ".jpg", ".jpeg", NULL}))
        return NO_SAVE;
    if (name_is_settings(path) || name_is_log(path))
        return candidate->root || file->is_repeated ? DESCRIPTION : NO_SAVE;
    return ANY_DATA;
}

/* A running average has the same keys and size as the model, and loads without an error, but
 * training must not go on from it. Only its name can show what it is. */
static unsigned judge_contents(const struct candidate *candidate)
{
    unsigned contents = contents_of(candidate->file);
    bool is_an_average =
        name_has_word(below_root(candidate), (const char *[]){"ema", "EMA", "swa", NULL});
    return contents == HOLDS_WEIGHTS && is_an_average ? HOLDS_TENSORS : contents;
}

struct candidates {
    struct candidate *items;
    size_t count;
};

static struct candidates find_candidates(struct pool *pool, const struct file_list *files,
                                         struct strings folders)
{
    struct candidates found = {0};
    for (size_t i = 0; i < files->count; i++) {
        struct candidate candidate = {.file = files->files[i]};
        for (size_t k = 0; k < folders.count && !candidate.root; k++)
            if (!*folders.items[k] || path_below(folders.items[k], candidate.file->path))
                candidate.root = folders.items[k];
        if (folders.count && !candidate.root)
            continue;
        candidate.contents = judge_contents(&candidate);
        if ((candidate.likeness = judge_likeness(files, &candidate)))
            POOL_APPEND(pool, found.items, found.count, candidate);
    }
    return found;
}

static bool is_best(const struct candidate *candidate)
{
    return name_has_word(below_root(candidate), (const char *[]){"best", NULL});
}

/* A best model is most often written just after the same step's full save. */
static double written_at(const struct candidate *candidate)
{
    return (double)candidate->file->modified_ns - (is_best(candidate) ? (double)SAME_STEP_NS : 0);
}

static bool outranks(const struct candidate *one, const struct candidate *other)
{
    if (one->likeness != other->likeness)
        return one->likeness > other->likeness;
    if (written_at(one) != written_at(other))
        return written_at(one) > written_at(other);
    /* Within one tick of the clock. A copy's name adds to its original's, as last_prev.pt does. */
    const char *path = one->file->path, *others = other->file->path;
    if (path_shape(path) != path_shape(others) && strlen(path) != strlen(others))
        return strlen(path) < strlen(others);
    return text_compare_naturally(path, others) > 0;
}

/* Whether one of `kinds`, which has a bit for each value of contents_of(), holds all this and more.
 */
static bool is_exceeded(unsigned contents, unsigned kinds)
{
    for (unsigned other = contents + 1; contents && other <= HOLDS_BOTH; other++)
        if (kinds & 1U << other && (other & contents) == contents)
            return true;
    return false;
}

/* Predictions hold less than a model, and an exported model less than one with its optimizer. But
 * what is written again and again does not give way to what may be a download. */
static void mark_lesser(const struct candidates *all)
{
    struct candidate *end = all->items + all->count;
    unsigned kinds = 0, trained_kinds = 0;
    for (const struct candidate *each = all->items; each < end; each++) {
        const Dt__File *file = each->file;
        if (each->likeness != TENSORS || file->is_early)
            continue;
        /* A best model may be far older than the last weights. */
        unsigned contents = each->contents & (is_best(each) ? HOLDS_WEIGHTS : HOLDS_BOTH);
        kinds |= 1U << contents;
        if (file->is_repeated || file->is_from_training)
            trained_kinds |= 1U << contents;
    }
    for (struct candidate *each = all->items; each < end; each++) {
        const Dt__File *file = each->file;
        bool is_keyed_elsewhere = text_ends_with(file->path, ".distcp");
        each->holds_less = each->likeness == TENSORS && !is_keyed_elsewhere &&
                           is_exceeded(each->contents, file->is_repeated ? trained_kinds : kinds);
    }
}

/* Where contents cannot tell: a file of predictions is mostly far smaller than a save. So is an
 * adapter beside the model that it is merged into, but that is written again and again. */
static bool is_dwarfed(const Dt__File *file, const Dt__File *largest,
                       const Dt__File *largest_repeated)
{
    const Dt__File *other = file->is_repeated ? largest_repeated : largest;
    return other && other->size >= LEAST_DWARFING_BYTES && file->size < other->size / 2 &&
           path_shape(other->path) != path_shape(file->path);
}

static const struct candidate *find_newest(const struct candidates *all)
{
    const struct candidate *end = all->items + all->count, *newest = NULL;
    const Dt__File *largest = NULL, *largest_repeated = NULL;
    enum likeness likeliest = NO_SAVE;
    for (const struct candidate *each = all->items; each < end; each++)
        likeliest = MAX(likeliest, each->likeness);
    for (const struct candidate *each = all->items; each < end; each++) {
        const Dt__File *file = each->file;
        if (each->likeness != likeliest || each->holds_less || is_best(each) || file->is_early)
            continue;
        if (!largest || file->size > largest->size)
            largest = file;
        if (file->is_repeated && (!largest_repeated || file->size > largest_repeated->size))
            largest_repeated = file;
    }
    for (const struct candidate *each = all->items; each < end; each++)
        if (!each->holds_less && !is_dwarfed(each->file, largest, largest_repeated) &&
            (!newest || outranks(each, newest)))
            newest = each;
    return newest;
}

/* A model with its optimizer needs nothing more. Weights may need a step counter, a schedule or a
 * random state, but those are small. */
static bool is_plainly_apart(const struct candidate *save, const struct candidate *other)
{
    bool is_an_average = other->contents != contents_of(other->file);
    bool is_like_predictions =
        other->contents == HOLDS_TENSORS && other->file->size > LARGEST_COUNTER_BYTES;
    return save->contents == HOLDS_BOTH ||
           (save->contents == HOLDS_WEIGHTS && (is_an_average || is_like_predictions));
}

static bool are_model_and_optimizer(const struct candidate *one, const struct candidate *other)
{
    return (one->contents == HOLDS_WEIGHTS && other->contents == HOLDS_OPTIMIZER) ||
           (one->contents == HOLDS_OPTIMIZER && other->contents == HOLDS_WEIGHTS);
}

/* Whether the other files in its folder are needed to load it. */
static bool has_companions(struct pool *pool, const struct candidates *all,
                           const struct candidate *newest)
{
    const Dt__File *file = newest->file;
    const char *name = path_base(file->path);
    size_t folder_length = (size_t)(name - file->path);
    bool in_numbered_folder = name_is_numbered(path_folder(pool, below_root(newest)));
    bool stands_alone = name_is_numbered(name) ||
                        name_ends_with_any(name, (const char *[]){".pt", ".pth", ".tar", NULL});
    for (const struct candidate *other = all->items; other < all->items + all->count; other++) {
        const char *path = other->file->path;
        if (other == newest || strncmp(path, file->path, folder_length) != 0 ||
            path_base(path) != path + folder_length || (is_best(other) && !is_best(newest)))
            continue;
        if (path_shape(path) == path_shape(file->path)) {
            if (other->file->writer != file->writer) /* another node's shard */
                return true;
            continue;
        }
        if (!in_numbered_folder && is_plainly_apart(newest, other))
            continue;
        if (are_model_and_optimizer(newest, other)) /* however long each took to write */
            return true;
        double apart_ns = (double)file->modified_ns - (double)other->file->modified_ns;
        uint64_t later_size = apart_ns < 0 ? other->file->size : file->size;
        bool in_one_burst =
            fabs(apart_ns) < (double)BURST_NS + (double)later_size * SLOWEST_NS_PER_BYTE;
        if (other->likeness == DESCRIPTION && newest->likeness != DESCRIPTION) {
            if (in_one_burst && !stands_alone && name_is_settings(path))
                return true;
        } else if (in_numbered_folder
                       ? in_one_burst || !name_is_numbered(name)
                       : in_one_burst && name_is_numbered(path) == name_is_numbered(name)) {
            return true;
        }
    }
    return name_is_numbered_shard(name);
}

/* One save's own folder, as against that of an experiment or a date. */
static bool counts_saves(struct pool *pool, const struct candidates *all,
                         const struct candidate *newest, const char *folder)
{
    static const char *const counters[] = {"step", "epoch", "iter", "checkpoint", "ckpt", NULL};
    size_t digits = 0;
    for (const char *at = path_base(folder); *at; at++)
        digits += isdigit((unsigned char)*at) != 0;
    bool has_siblings = false;
    for (size_t i = 0; i < all->count && !has_siblings; i++)
        has_siblings = path_shape(all->items[i].file->path) == path_shape(newest->file->path) &&
                       !path_below(folder, all->items[i].file->path);
    bool is_at_top = newest->root && text_equal(path_folder(pool, folder), newest->root);
    bool is_a_date = digits >= sizeof "YYYYMMDD" - 1;
    return name_has_word(path_base(folder), counters) ||
           (digits && !is_a_date && (has_siblings || is_at_top));
}

static char *path_to_load(struct pool *pool, const struct file_list *files,
                          const struct candidates *all, const struct candidate *newest)
{
    char *path = newest->file->path;
    const char *relative = below_root(newest), *lightning = strstr(relative, ".ckpt/");
    if (lightning || text_ends_with(path, ".ckpt"))
        return lightning ? pool_copy(pool, path, (size_t)(lightning - path) + strlen(".ckpt"))
                         : path;
    if (newest->likeness == TRAINERS_TENSORS)
        return layout_trainer_folder(pool, path);
    char *folder = path_folder(pool, path), *above = path_folder(pool, folder);
    bool is_below_root = strchr(relative, '/');
    bool is_two_below = is_below_root && strchr(relative, '/') != strrchr(relative, '/');
    bool is_deepspeeds =
        text_ends_with(path, "_states.pt") || text_after(path_base(folder), "global_step");
    if (is_below_root && is_deepspeeds && layout_folder_has(pool, files, above, "latest"))
        return above;
    /* As step-10/rank-0/, or step-10/optimizer/. */
    if (is_two_below && name_is_numbered(above) && counts_saves(pool, all, newest, above) &&
        (name_is_shard(path_base(folder)) || !name_is_numbered(folder) ||
         text_ends_with(path, ".distcp")) &&
        (!name_is_numbered(path) || name_is_shard(path_base(path))))
        return above;
    bool is_lone_in_its_save = is_below_root && name_is_numbered(folder) &&
                               !name_is_numbered(path) && counts_saves(pool, all, newest, folder);
    return is_lone_in_its_save || has_companions(pool, all, newest) ? folder : path;
}

char *layout_newest_save(struct pool *pool, const struct file_list *files, struct strings folders)
{
    AUTO(pool_free) struct pool scratch = {0};
    struct candidates all = find_candidates(&scratch, files, folders);
    mark_lesser(&all);
    const struct candidate *newest = find_newest(&all);
    if (!newest)
        return "";
    const char *path = path_to_load(&scratch, files, &all, newest);
    return pool_string(pool, *path ? path : ".");
}
