#include "agent/checkpoint/unite.h"

#include <string.h>

#include "common/text.h"

struct uniting {
    struct file_list before;
    const struct share *shares;
    size_t count;
    uint64_t number;
    struct pool *pool;
};

static bool has_same_contents(const Dt__File *one, const Dt__File *other)
{
    Dt__File renamed = *other;
    renamed.path = one->path;
    return manifest_same_file(one, &renamed);
}

static const struct share *share_of(const struct uniting *uniting, uint32_t position)
{
    for (size_t i = 0; i < uniting->count; i++)
        if (uniting->shares[i].position == position)
            return &uniting->shares[i];
    return NULL;
}

static bool has_own_copy(const struct uniting *uniting, uint32_t position, const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__File *own = file_list_find(&uniting->before, path_of_own_copy(&pool, position, path));
    return own && own->aside == DT__ASIDE__ASIDE_OWN_COPY;
}

/* The file that has the name already: a lower member's, be it here or gone. NULL if it is free. */
static const Dt__File *find_holder(const struct uniting *uniting, const struct file_list *written,
                                   const struct share *share, const char *path)
{
    const Dt__File *lower = file_list_find(written, path);
    const Dt__File *before = file_list_find(&uniting->before, path);
    if (lower || !before || before->writer >= share->position)
        return lower;
    bool is_of_this_attempt = before->born > share->changes->start_number;
    bool is_a_lost_members = is_of_this_attempt && !share_of(uniting, before->writer);
    return is_a_lost_members || has_own_copy(uniting, share->position, path) ? before : NULL;
}

static Dt__File *admit(const struct uniting *uniting, const struct share *share,
                       const Dt__File *written, const Dt__File *holder)
{
    Dt__File *file = pool_copy(uniting->pool, written, sizeof *written);
    if (holder)
        file->path = path_of_own_copy(uniting->pool, share->position, file->path);
    const Dt__File *before = file_list_find(&uniting->before, file->path);
    bool is_unchanged = manifest_same_file(before, file);
    file->writer = share->position;
    file->born = is_unchanged ? before->born : uniting->number;
    file->is_repeated = is_unchanged && before->is_repeated;
    file->aside = holder ? DT__ASIDE__ASIDE_OWN_COPY : DT__ASIDE__ASIDE_NO;
    if (holder && is_unchanged && before->aside)
        file->aside = before->aside;
    return file;
}

static struct file_list gather_written(const struct uniting *uniting)
{
    struct file_list all = {0};
    for (const struct share *share = uniting->shares; share < uniting->shares + uniting->count;
         share++) {
        struct file_list lower = all;
        for (size_t i = 0; i < share->changes->n_written; i++) {
            const Dt__File *file = share->changes->written[i];
            const Dt__File *holder = find_holder(uniting, &lower, share, file->path);
            if (!holder ||
                (file->kind == DT__FILE_KIND__FILE_REGULAR && !has_same_contents(holder, file)))
                file_list_add(uniting->pool, &all, admit(uniting, share, file, holder));
        }
        file_list_sort(&all);
    }
    return all;
}

static struct file_list gather_deleted(const struct uniting *uniting)
{
    struct file_list deleted = {0};
    for (const struct share *share = uniting->shares; share < uniting->shares + uniting->count;
         share++) {
        for (size_t i = 0; i < share->changes->n_deleted; i++) {
            Dt__File *file = NEW_MESSAGE(uniting->pool, file);
            file->path = share->changes->deleted[i];
            if (has_own_copy(uniting, share->position, file->path))
                file->path = path_of_own_copy(uniting->pool, share->position, file->path);
            file_list_add(uniting->pool, &deleted, file);
        }
    }
    file_list_sort(&deleted);
    return deleted;
}

/* A member lists all that it has written in the attempt and still has. */
static bool is_withdrawn(const struct uniting *uniting, const Dt__File *file)
{
    const struct share *share = share_of(uniting, file->writer);
    return share && file->born > share->changes->start_number;
}

/* When only the lowest member goes on saving under a name, all are to resume from its file. */
static void retire_outdated_copies(const struct uniting *uniting, struct file_list *all)
{
    for (size_t i = 0; i < all->count; i++) {
        const Dt__File *own = all->files[i];
        if (own->aside != DT__ASIDE__ASIDE_OWN_COPY || own->use || own->born == uniting->number)
            continue;
        const Dt__File *holder = file_list_find(all, file_own_path(own));
        if (holder && holder->born == uniting->number && !holder->use) {
            all->files[i] = pool_copy(uniting->pool, own, sizeof *own);
            all->files[i]->aside = DT__ASIDE__ASIDE_SPARE;
        }
    }
}

struct file_list unite(struct file_list before, const struct share *shares, size_t count,
                       uint64_t number, struct pool *pool)
{
    struct uniting uniting = {before, shares, count, number, pool};
    struct file_list all = gather_written(&uniting), written = all;
    struct file_list deleted = gather_deleted(&uniting);
    for (size_t i = 0; i < before.count; i++) {
        Dt__File *file = before.files[i];
        if (!file_list_find(&written, file->path) && !file_list_find(&deleted, file->path) &&
            !is_withdrawn(&uniting, file))
            file_list_add(pool, &all, file);
    }
    file_list_sort(&all);
    retire_outdated_copies(&uniting, &all);
    return all;
}
