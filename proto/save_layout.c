#define _GNU_SOURCE
#include "proto/save_layout.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/text.h"

#define DIGITS "0123456789"
#define TRAINER_MARKER "trainer_state.json"
#define BURST_NS 500000000LL /* between two files of one save, besides the time to write one */
#define SLOWEST_NS_PER_BYTE 50
#define LEAST_DWARFING_BYTES 4096
#define LARGEST_COUNTER_BYTES (64 * KIB)
#define SAME_STEP_NS 60000000000LL

static bool ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !text_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

static bool has_word(const char *text, const char *const *words)
{
    for (; *words; words++)
        for (const char *at = text; (at = strstr(at, *words)); at++)
            if ((at == text || !isalpha((unsigned char)at[-1])) &&
                !isalpha((unsigned char)at[strlen(*words)]))
                return true;
    return false;
}

uint64_t path_shape(const char *path)
{
    uint64_t hash = 0;
    for (const char *at = path; *at; at++)
        if (!isdigit((unsigned char)*at))
            hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return hash;
}

bool name_is_shard(const char *name)
{
    return strstr(name, "-of-") || strstr(name, "shard") || strstr(name, "rank") ||
           strstr(name, "part") || text_ends_with(name, ".distcp");
}

bool name_is_settings(const char *path)
{
    return ends_with_any(path, (const char *[]){".json", ".yaml", ".yml", ".toml", ".txt", ".cfg",
                                                ".ini", ".py", ".md", NULL});
}

bool name_is_log(const char *path)
{
    const char *name = path_base(path);
    return text_after(name, "events.out.tfevents.") || text_equal(name, "log.txt") ||
           has_word(path, (const char *[]){"wandb", NULL}) ||
           ends_with_any(name, (const char *[]){".log", ".csv", ".jsonl", ".out", ".lock", NULL});
}

static bool is_numbered(const char *path)
{
    return strpbrk(path_base(path), DIGITS);
}

bool name_is_numbered_shard(const char *path)
{
    return name_is_shard(path_base(path)) && is_numbered(path);
}

/* "" at the top. */
static char *folder_of(struct pool *pool, const char *path)
{
    return strchr(path, '/') ? path_parent(pool, path) : "";
}

static bool folder_has(struct pool *pool, const struct file_list *files, const char *folder,
                       const char *name)
{
    return file_list_find(files, path_join(pool, folder, name));
}

static bool has_dcp_marker(struct pool *pool, const struct file_list *files, const char *shard)
{
    /* Without collectives, "__3_0.distcp" is followed by "__3.metadata". */
    const char *folder = folder_of(pool, shard), *rank = text_after(path_base(shard), "__");
    const char *own =
        rank ? pool_printf(pool, "__%.*s.metadata", (int)strspn(rank, DIGITS), rank) : ".metadata";
    return folder_has(pool, files, folder, ".metadata") || folder_has(pool, files, folder, own);
}

/* The checkpoint-N that the path lies in, or NULL. */
static char *trainer_folder(struct pool *pool, const char *path)
{
    for (char *folder = folder_of(pool, path); *folder; folder = folder_of(pool, folder)) {
        const char *number = text_after(path_base(folder), "checkpoint-");
        if (number && *number && !number[strspn(number, DIGITS)])
            return folder;
    }
    return NULL;
}

/* Other scripts name their folders so too. */
static bool is_trainers(struct pool *pool, const struct file_list *files, const char *folder)
{
    static const char *const early[] = {"training_args.bin", "rng_state", "pytorch_model_fsdp"};
    uint64_t marker = path_shape(path_join(pool, folder, TRAINER_MARKER));
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->files[i]->path, *inside = path_below(folder, path);
        for (size_t k = 0; inside && k < COUNT_OF(early); k++)
            if (text_after(inside, early[k]))
                return true;
        if (path_shape(path) == marker)
            return true;
    }
    return false;
}

static bool says_it_is_incomplete(struct pool *pool, const struct file_list *files,
                                  const char *folder)
{
    return folder_has(pool, files, folder, "checkpoint-is-incomplete.txt");
}

struct end_marker layout_missing_marker(struct pool *pool, const struct file_list *files,
                                        const char *path)
{
    if (text_ends_with(path, ".distcp") && !has_dcp_marker(pool, files, path))
        return (struct end_marker){path_join(pool, folder_of(pool, path), ".metadata"), true};
    const char *folder = trainer_folder(pool, path);
    bool is_unfinished =
        folder &&
        (says_it_is_incomplete(pool, files, folder) ||
         (!folder_has(pool, files, folder, TRAINER_MARKER) && is_trainers(pool, files, folder)));
    return (struct end_marker){is_unfinished ? path_join(pool, folder, TRAINER_MARKER) : NULL,
                               false};
}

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
    bool is_draft = has_word(path_base(path), words);
    while (!is_draft && *(path = folder_of(pool, path)))
        is_draft = is_numbered(path) && has_word(path_base(path), words);
    return is_draft;
}

static enum likeness judge_likeness(const struct file_list *files,
                                    const struct candidate *candidate)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__File *file = candidate->file;
    const char *path = file->path, *folder = trainer_folder(&pool, path);
    bool is_unfinished = file->format == DT__FILE_FORMAT__FORMAT_CUT ||
                         (text_ends_with(path, ".distcp") && !has_dcp_marker(&pool, files, path)) ||
                         (folder && says_it_is_incomplete(&pool, files, folder));
    if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->use || file->aside || is_unfinished ||
        (file->is_early && !candidate->root))
        return NO_SAVE;
    if (is_named_as_a_draft(&pool, below_root(candidate)))
        return candidate->root || file->is_repeated ? DESCRIPTION : NO_SAVE;
    if (folder && folder_has(&pool, files, folder, TRAINER_MARKER))
        return TRAINERS_TENSORS;
    if (file_has_tensors(file) ||
        ends_with_any(path, (const char *[]){".pt", ".pth", ".ckpt", ".bin", ".safetensors",
                                             ".distcp", NULL}))
        return TENSORS;
    if (file->format == DT__FILE_FORMAT__FORMAT_PICTURE ||
        ends_with_any(path, (const char *[]){".png", ".jpg", ".jpeg", NULL}))
        return NO_SAVE;
    if (name_is_settings(path) || name_is_log(path))
        return candidate->root || file->is_repeated ? DESCRIPTION : NO_SAVE;
    return ANY_DATA;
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
        if ((candidate.likeness = judge_likeness(files, &candidate)))
            POOL_APPEND(pool, found.items, found.count, candidate);
    }
    return found;
}

static bool is_best(const struct candidate *candidate)
{
    return has_word(below_root(candidate), (const char *[]){"best", NULL});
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
    return strverscmp(one->file->path, other->file->path) > 0;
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
        unsigned contents = contents_of(file) & (is_best(each) ? HOLDS_WEIGHTS : HOLDS_BOTH);
        kinds |= 1U << contents;
        if (file->is_repeated || file->is_from_training)
            trained_kinds |= 1U << contents;
    }
    for (struct candidate *each = all->items; each < end; each++) {
        const Dt__File *file = each->file;
        bool is_keyed_elsewhere = text_ends_with(file->path, ".distcp");
        each->holds_less =
            each->likeness == TENSORS && !is_keyed_elsewhere &&
            is_exceeded(contents_of(file), file->is_repeated ? trained_kinds : kinds);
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
static bool is_plainly_apart(const Dt__File *save, const Dt__File *other)
{
    bool is_like_predictions =
        contents_of(other) == HOLDS_TENSORS && other->size > LARGEST_COUNTER_BYTES;
    return contents_of(save) == HOLDS_BOTH ||
           (contents_of(save) == HOLDS_WEIGHTS && is_like_predictions);
}

/* Whether the other files in its folder are needed to load it. */
static bool has_companions(struct pool *pool, const struct candidates *all,
                           const struct candidate *newest)
{
    const Dt__File *file = newest->file;
    const char *name = path_base(file->path);
    size_t folder_length = (size_t)(name - file->path);
    bool in_numbered_folder = is_numbered(folder_of(pool, below_root(newest)));
    bool stands_alone =
        is_numbered(name) || ends_with_any(name, (const char *[]){".pt", ".pth", ".tar", NULL});
    for (const struct candidate *other = all->items; other < all->items + all->count; other++) {
        const char *path = other->file->path;
        if (other == newest || strncmp(path, file->path, folder_length) != 0 ||
            path_base(path) != path + folder_length || is_best(other))
            continue;
        if (path_shape(path) == path_shape(file->path)) {
            if (other->file->writer != file->writer) /* another node's shard */
                return true;
            continue;
        }
        if (!in_numbered_folder && is_plainly_apart(file, other->file))
            continue;
        double apart_ns = (double)file->modified_ns - (double)other->file->modified_ns;
        uint64_t later_size = apart_ns < 0 ? other->file->size : file->size;
        bool in_one_burst =
            fabs(apart_ns) < (double)BURST_NS + (double)later_size * SLOWEST_NS_PER_BYTE;
        if (other->likeness == DESCRIPTION && newest->likeness != DESCRIPTION) {
            if (in_one_burst && !stands_alone && name_is_settings(path))
                return true;
        } else if (in_numbered_folder ? in_one_burst || !is_numbered(name)
                                      : in_one_burst && is_numbered(path) == is_numbered(name)) {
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
    bool is_at_top = newest->root && text_equal(folder_of(pool, folder), newest->root);
    bool is_a_date = digits >= sizeof "YYYYMMDD" - 1;
    return has_word(path_base(folder), counters) ||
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
        return trainer_folder(pool, path);
    char *folder = folder_of(pool, path), *above = folder_of(pool, folder);
    bool is_below_root = strchr(relative, '/');
    bool is_two_below = is_below_root && strchr(relative, '/') != strrchr(relative, '/');
    bool is_deepspeeds =
        text_ends_with(path, "_states.pt") || text_after(path_base(folder), "global_step");
    if (is_below_root && is_deepspeeds && folder_has(pool, files, above, "latest"))
        return above;
    /* As step-10/rank-0/, or step-10/optimizer/. */
    if (is_two_below && is_numbered(above) && counts_saves(pool, all, newest, above) &&
        (name_is_shard(path_base(folder)) || !is_numbered(folder) ||
         text_ends_with(path, ".distcp")) &&
        (!is_numbered(path) || name_is_shard(path_base(path))))
        return above;
    bool is_lone_in_its_save = is_below_root && is_numbered(folder) && !is_numbered(path) &&
                               counts_saves(pool, all, newest, folder);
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
