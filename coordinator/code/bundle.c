#include "coordinator/code/bundle.h"

#include <fcntl.h>
#include <sodium.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/code/ignore.h"
#include "coordinator/home.h"
#include "coordinator/ui/say.h"
#include "proto/file_send.h"

static const char caches[] =
    "__pycache__/\n.mypy_cache/\n.pytest_cache/\n.ruff_cache/\n"
    ".ipynb_checkpoints/\n.DS_Store\ndtrain-results/\n.dtrain/\n*.dtrain/\n";
static const char checkpoints[] = "checkpoints/\nckpt/\ncheckpoint-[0-9]*/\n";
static const char requirements[] =
    "*requirements*.txt\n*requirements*.in\n**/requirements/**\nconstraints*.txt\npyproject.toml\n"
    "setup.py\nsetup.cfg\nenvironment.y*ml\nuv.lock\npoetry.lock\nPipfile\nPipfile.lock\n";

/* Paths are judged in absolute form, so that the rules of enclosing folders apply as they are. */
struct chooser {
    struct pool *pool;
    struct bundle *bundle;
    struct ignore_rules dtrain, git, caches, checkpoints;
    struct strings fetched;
    const char *home;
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

static bool is_in_repository(struct pool *pool, const char *folder)
{
    for (; !file_exists(path_join(pool, folder, ".git")); folder = path_parent(pool, folder))
        if (text_equal(folder, "/"))
            return false;
    return true;
}

/* From the repository's root down to `folder`. */
static int load_enclosing_rules(struct chooser *chooser, const char *folder, struct dt_err *err)
{
    struct pool *pool = chooser->pool;
    if (file_exists(path_join(pool, folder, ".git"))) {
        if (ignore_add_file(pool, &chooser->git, folder,
                            path_join(pool, folder, ".git/info/exclude"), err) < 0)
            return -1;
    } else if (is_in_repository(pool, folder)) {
        if (load_enclosing_rules(chooser, path_parent(pool, folder), err) < 0)
            return -1;
        /* A folder that the repository ignores is no part of it, nor bound by its rules. */
        if (ignore_judge(&chooser->git, folder, true) == IGNORED)
            chooser->git = (struct ignore_rules){0};
    }
    return load_rules(chooser, folder, err);
}

static const char *own_objection(const struct chooser *chooser, const char *folder)
{
    AUTO(pool_free) struct pool scratch = {0};
    if (ignore_judge(&chooser->checkpoints, folder, true) == IGNORED)
        return "checkpoints";
    if (strings_contain(&chooser->fetched, folder))
        return "fetched results";
    if (file_exists(path_join(&scratch, folder, "pyvenv.cfg")) ||
        file_exists(path_join(&scratch, folder, "conda-meta")))
        return "a Python environment";
    return NULL;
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
    const char *objection = NULL;
    if (verdict == NO_RULE) {
        verdict = ignore_judge(&chooser->caches, path, is_folder);
        verdict = verdict ? verdict : ignore_judge(&chooser->git, path, is_folder);
        objection = is_folder && verdict != IGNORED ? own_objection(chooser, path) : NULL;
    }
    if (objection)
        strings_add(chooser->pool, &chooser->bundle->left_out,
                    pool_printf(chooser->pool, "%s/ (%s)", relative, objection));
    if (objection || verdict == IGNORED)
        return WALK_SKIP;
    return is_folder && load_rules(chooser, path, err) < 0 ? -1 : WALK_TAKE;
}

static int locate(struct pool *pool, const char *workdir, const char *script, struct bundle *bundle,
                  struct dt_err *err)
{
    if (script && workdir && !file_exists(script) && file_exists(path_join(pool, workdir, script)))
        script = path_join(pool, workdir, script);
    struct stat info;
    if (script && stat(script, &info) < 0)
        return dt_fail_errno(err, "cannot find the script %s", script);
    if (script && !S_ISREG(info.st_mode))
        return dt_fail(err, DT_EUSAGE, "--workdir for a folder", "%s is not a file", script);
    workdir = workdir ? workdir : script ? path_parent(pool, script) : ".";
    bundle->folder = path_real(pool, workdir);
    bundle->folder_fd = open(workdir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!bundle->folder || bundle->folder_fd < 0)
        return dt_fail_errno(err, "cannot open the folder %s", workdir);
    bundle->script = "";
    if (!script)
        return 0;
    const char *script_folder = path_real(pool, path_parent(pool, script));
    if (script_folder)
        bundle->script =
            path_below(bundle->folder, path_join(pool, script_folder, path_base(script)));
    if (!script_folder || !bundle->script)
        return dt_fail(err, DT_EUSAGE, "a --workdir that holds it", "%s is outside %s", script,
                       workdir);
    return 0;
}

static void warn_of_outside_links(struct pool *pool, const struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->files.count; i++) {
        const Dt__File *file = bundle->files.files[i];
        if (file->kind != DT__FILE_KIND__FILE_LINK)
            continue;
        const char *real = path_real(pool, path_join(pool, bundle->folder, file->path));
        if (real && !path_below(bundle->folder, real) && !text_equal(bundle->folder, real))
            say_warning("%s is sent as a link, without what it points to (%s)", file->path,
                        file->target);
    }
}

/* The script goes even if it is ignored, and as a file even if it is a link. */
static int add_script(struct pool *pool, struct bundle *bundle, struct dt_err *err)
{
    struct file_list script = {0};
    if (file_list_walk(pool, &(struct walk){.root_fd = bundle->folder_fd}, bundle->script, &script,
                       err) < 0)
        return -1;
    for (size_t i = 0; i < bundle->files.count; i++)
        if (!text_equal(bundle->files.files[i]->path, bundle->script))
            file_list_add(pool, &script, bundle->files.files[i]);
    bundle->files = script;
    return 0;
}

int bundle_gather(struct pool *pool, const char *workdir, const char *script, struct bundle *bundle,
                  struct dt_err *err)
{
    if (locate(pool, workdir, script, bundle, err) < 0)
        return -1;
    const char *home = path_real(pool, home_path(pool, "."));
    struct chooser chooser = {.pool = pool,
                              .bundle = bundle,
                              .fetched = home_list_load(pool, "fetched"),
                              .home = home ? home : ""};
    ignore_add(pool, &chooser.caches, bundle->folder, caches);
    ignore_add(pool, &chooser.checkpoints, bundle->folder, checkpoints);
    struct walk walk = {bundle->folder_fd, choose, &chooser};
    if (load_enclosing_rules(&chooser, bundle->folder, err) < 0 ||
        file_list_walk(pool, &walk, "", &bundle->files, err) < 0 ||
        (script && add_script(pool, bundle, err) < 0)) {
        dt_err_hint(err, "list it in .dtrainignore, or choose a smaller --workdir");
        return dt_wrap(err, "in %s", bundle->folder);
    }
    file_list_sort(&bundle->files);
    warn_of_outside_links(pool, bundle);
    return 0;
}

void bundle_leave_out(struct pool *pool, struct bundle *bundle, const char *path)
{
    const char *real = path_real(pool, path),
               *below = real ? path_below(bundle->folder, real) : NULL;
    size_t kept = 0;
    for (size_t i = 0; i < bundle->files.count; i++)
        if (!below || !text_equal(bundle->files.files[i]->path, below))
            bundle->files.files[kept++] = bundle->files.files[i];
    bundle->files.count = kept;
}

void bundle_leave_out_below(struct bundle *bundle, const char *relative_path)
{
    size_t kept = 0;
    for (size_t i = 0; i < bundle->files.count; i++) {
        const char *path = bundle->files.files[i]->path;
        if (!text_equal(path, relative_path) && !path_below(relative_path, path))
            bundle->files.files[kept++] = bundle->files.files[i];
    }
    bundle->files.count = kept;
}

void bundle_close(struct bundle *bundle)
{
    io_close(&bundle->folder_fd);
}

int bundle_setup_hash(struct pool *pool, const struct bundle *bundle, const char *setup,
                      ProtobufCBinaryData *hash, struct dt_err *err)
{
    struct ignore_rules relevant = {0};
    ignore_add(pool, &relevant, "", requirements);
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, crypto_generichash_BYTES);
    crypto_generichash_update(&state, (const uint8_t *)setup, strlen(setup) + 1);
    for (size_t i = 0; i < bundle->files.count; i++) {
        const char *path = bundle->files.files[i]->path;
        ProtobufCBinaryData contents = {0};
        if (ignore_judge(&relevant, path, false) == NO_RULE && !strstr(setup, path_base(path)))
            continue;
        if (file_hash(pool, bundle->folder_fd, path, &(struct life_sign){0}, &contents, err) < 0)
            return -1;
        crypto_generichash_update(&state, (const uint8_t *)path, strlen(path) + 1);
        if (contents.len)
            crypto_generichash_update(&state, contents.data, contents.len);
    }
    *hash =
        (ProtobufCBinaryData){crypto_generichash_BYTES, pool_alloc(pool, crypto_generichash_BYTES)};
    return crypto_generichash_final(&state, hash->data, hash->len);
}
