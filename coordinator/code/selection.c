#include "coordinator/code/selection.h"

#include <fcntl.h>

#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/code/credentials.h"
#include "coordinator/code/ignore.h"

#define UNSAID "" /* as a reason: nobody expects such a file to be sent */

static const char caches[] =
    "__pycache__/\n.mypy_cache/\n.pytest_cache/\n.ruff_cache/\n"
    ".ipynb_checkpoints/\n.DS_Store\ndtrain-results/\n.dtrain/\n*.dtrain/\n";
static const char checkpoints[] = "checkpoints/\nckpt/\ncheckpoint-[0-9]*/\n";

/* Paths are judged in absolute form, so that the rules of enclosing folders apply as they are. */
struct chooser {
    struct pool *pool;
    struct bundle *bundle;
    struct ignore_rules dtrain, git, caches, checkpoints;
    struct credential_rules credentials;
    struct strings fetched;
    const char *home;
    /* The folder that the walk is in only for what git tracks there, and why the rest stays. */
    const char *shut_folder, *why_shut;
};

static int load_rules(struct chooser *chooser, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    if (ignore_add_file(chooser->pool, &chooser->git, folder,
                        path_join(&scratch, folder, ".gitignore"), err) < 0)
        return -1;
    return ignore_add_file(chooser->pool, &chooser->dtrain, folder,
                           path_join(&scratch, folder, ".dtrainignore"), err);
}

/* From the repository's root down to `folder`. */
static int load_enclosing_rules(struct chooser *chooser, const char *folder, struct dt_err *err)
{
    struct pool *pool = chooser->pool;
    if (file_exists(path_join(pool, folder, ".git"))) {
        if (ignore_add_file(pool, &chooser->git, folder,
                            path_join(pool, folder, ".git/info/exclude"), err) < 0)
            return -1;
    } else if (folder_is_in_repository(pool, folder)) {
        if (load_enclosing_rules(chooser, path_parent(pool, folder), err) < 0)
            return -1;
        /* A folder that the repository ignores is no part of it, nor bound by its rules. */
        if (ignore_judge(&chooser->git, folder, true) == IGNORED)
            chooser->git = (struct ignore_rules){0};
    }
    return load_rules(chooser, folder, err);
}

/* A package may have the name of a folder of saves. */
static bool holds_python_code(struct pool *pool, const char *folder)
{
    struct strings names = {0};
    folder_list(pool, AT_FDCWD, folder, &names, &(struct dt_err){0});
    bool has_source = false, has_weights = false;
    for (size_t i = 0; i < names.count; i++) {
        has_source |= text_ends_with(names.items[i], ".py");
        has_weights |=
            text_ends_with(names.items[i], ".pt") || text_ends_with(names.items[i], ".pth") ||
            text_ends_with(names.items[i], ".ckpt") || text_ends_with(names.items[i], ".bin") ||
            text_ends_with(names.items[i], ".safetensors");
    }
    return strings_contain(&names, "__init__.py") || (has_source && !has_weights);
}

static const char *why_folder_stays(const struct chooser *chooser, const char *folder)
{
    AUTO(pool_free) struct pool scratch = {0};
    if (ignore_judge(&chooser->checkpoints, folder, true) == IGNORED &&
        !holds_python_code(&scratch, folder))
        return "checkpoints";
    if (strings_contain(&chooser->fetched, folder))
        return "fetched results";
    if (file_exists(path_join(&scratch, folder, "pyvenv.cfg")) ||
        file_exists(path_join(&scratch, folder, "conda-meta")))
        return "a Python environment";
    return NULL;
}

/* NULL if it would be sent even so. */
static const char *why_untracked_stays(const struct chooser *chooser, const char *path,
                                       bool is_folder)
{
    if (ignore_judge(&chooser->caches, path, is_folder) == IGNORED)
        return UNSAID;
    if (chooser->shut_folder && path_below(chooser->shut_folder, path))
        return chooser->why_shut;
    if (ignore_judge(&chooser->git, path, is_folder) == IGNORED)
        return ".gitignore";
    return is_folder ? why_folder_stays(chooser, path) : NULL;
}

static int omit(struct chooser *chooser, const char *relative, bool is_folder, const char *why,
                bool is_secret)
{
    if (*why)
        bundle_note_omission(chooser->pool, chooser->bundle,
                             (struct omission){relative, why, is_folder, is_secret});
    return WALK_SKIP;
}

static int enter(struct chooser *chooser, const char *folder, const char *why_shut,
                 struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    if (why_shut && !(chooser->shut_folder && path_below(chooser->shut_folder, folder))) {
        chooser->shut_folder = pool_string(chooser->pool, folder);
        chooser->why_shut = why_shut;
    }
    if (file_exists(path_join(&scratch, folder, ".git")))
        tracked_add(chooser->pool, &chooser->bundle->tracked, folder);
    return load_rules(chooser, folder, err) < 0 ? -1 : WALK_TAKE;
}

/* Git tracks no empty folder but the place of a submodule. */
static bool is_missing_submodule(const struct chooser *chooser, const char *folder)
{
    AUTO(pool_free) struct pool scratch = {0};
    struct strings names;
    return tracked_has(&chooser->bundle->tracked, folder) &&
           folder_list(&scratch, AT_FDCWD, folder, &names, &(struct dt_err){0}) == 0 &&
           !names.count;
}

static int choose(void *context, const char *relative, const struct stat *info, struct dt_err *err)
{
    struct chooser *chooser = context;
    AUTO(pool_free) struct pool scratch = {0};
    const char *path = path_join(&scratch, chooser->bundle->folder, relative);
    bool is_folder = S_ISDIR(info->st_mode);
    /* DTRAIN_HOME holds the credentials of every node. */
    if (text_equal(path_base(path), ".git") || text_equal(path, chooser->home))
        return WALK_SKIP;
    enum verdict verdict = ignore_judge(&chooser->dtrain, path, is_folder);
    if (verdict == IGNORED)
        return omit(chooser, relative, is_folder, ".dtrainignore", false);
    const char *why = verdict == INCLUDED ? NULL : why_untracked_stays(chooser, path, is_folder);
    if (why && !tracked_has(&chooser->bundle->tracked, path))
        return omit(chooser, relative, is_folder, why, false);
    if (is_folder && is_missing_submodule(chooser, path))
        return omit(chooser, relative, true, "empty; try `git submodule update --init`", false);
    /* A wildcard does not say that the user has thought of this file. */
    if (!ignore_includes_by_name(&chooser->dtrain, path, is_folder)) {
        struct credential_finding finding = credential_find(&chooser->credentials, path, info);
        if (finding.kind)
            return omit(chooser, relative, is_folder, finding.kind, true);
        if (finding.has_token)
            strings_add(chooser->pool, &chooser->bundle->with_tokens,
                        pool_string(chooser->pool, relative));
    }
    return is_folder ? enter(chooser, path, why, err) : WALK_TAKE;
}

int selection_make(struct pool *pool, struct bundle *bundle, struct dt_err *err)
{
    const char *home = path_real(pool, home_path(pool, "."));
    struct chooser chooser = {.pool = pool,
                              .bundle = bundle,
                              .credentials = credential_rules_make(pool),
                              .fetched = home_list_load(pool, "fetched"),
                              .home = home ? home : ""};
    chooser.credentials.cleared = cleared_files_load(pool, bundle->folder);
    ignore_add(pool, &chooser.caches, bundle->folder, caches);
    ignore_add(pool, &chooser.checkpoints, bundle->folder, checkpoints);
    if (folder_is_in_repository(pool, bundle->folder))
        tracked_add(pool, &bundle->tracked, bundle->folder);
    struct walk walk = {bundle->folder_fd, choose, &chooser};
    if (load_enclosing_rules(&chooser, bundle->folder, err) < 0 ||
        file_list_walk(pool, &walk, "", &bundle->files, err) < 0)
        return -1;
    cleared_files_save(chooser.credentials.cleared);
    return 0;
}
