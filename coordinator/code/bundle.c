#include "coordinator/code/bundle.h"

#include <fcntl.h>
#include <sodium.h>
#include <string.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/code/ignore.h"
#include "coordinator/code/project.h"
#include "coordinator/code/selection.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_send.h"

static const char requirements[] =
    "*requirements*.txt\n*requirements*.in\n**/requirements/**\nconstraints*.txt\npyproject.toml\n"
    "setup.py\nsetup.cfg\nenvironment.y*ml\nuv.lock\npoetry.lock\nPipfile\nPipfile.lock\n";

static int locate(struct pool *pool, const char *workdir, const char *script, const char *words,
                  struct bundle *bundle, struct dt_err *err)
{
    if (script && workdir && !file_exists(script) && file_exists(path_join(pool, workdir, script)))
        script = path_join(pool, workdir, script);
    struct stat info;
    if (script && stat(script, &info) < 0)
        return dt_fail_errno(err, "cannot find the script %s", script);
    if (script && !S_ISREG(info.st_mode))
        return dt_fail(err, DT_EUSAGE, "--workdir for a folder", "%s is not a file", script);
    const char *script_folder = script ? path_real(pool, path_parent(pool, script)) : NULL;
    if (script_folder && words && !workdir)
        bundle->is_whole_project =
            (workdir = project_find_root(pool, script, script_folder, words));
    workdir = workdir ? workdir : script ? path_parent(pool, script) : ".";
    bundle->folder = path_real(pool, workdir);
    bundle->folder_fd = open(workdir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!bundle->folder || bundle->folder_fd < 0)
        return dt_fail_errno(err, "cannot open the folder %s", workdir);
    bundle->script = "";
    if (!script)
        return 0;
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

void bundle_note_omission(struct pool *pool, struct bundle *bundle, struct omission omission)
{
    omission.path = pool_string(pool, omission.path);
    POOL_APPEND(pool, bundle->omissions, bundle->omission_count, omission);
}

static void forget_omission(struct bundle *bundle, const char *path)
{
    for (size_t i = 0; i < bundle->omission_count; i++)
        if (text_equal(bundle->omissions[i].path, path))
            bundle->omissions[i].why = NULL;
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
    forget_omission(bundle, bundle->script);
    return 0;
}

int bundle_gather(struct pool *pool, const char *workdir, const char *script, const char *words,
                  struct bundle *bundle, struct dt_err *err)
{
    if (locate(pool, workdir, script, words, bundle, err) < 0)
        return -1;
    if (selection_make(pool, bundle, err) < 0 || (script && add_script(pool, bundle, err) < 0)) {
        dt_err_hint(err, "list it in .dtrainignore, or choose a smaller --workdir");
        return dt_wrap(err, "in %s", bundle->folder);
    }
    file_list_sort(&bundle->files);
    warn_of_outside_links(pool, bundle);
    if (bundle->is_whole_project)
        project_link_script_folder(pool, bundle);
    return 0;
}

void bundle_leave_out(struct pool *pool, struct bundle *bundle, const char *path, const char *why)
{
    const char *real = path_real(pool, path),
               *below = real ? path_below(bundle->folder, real) : NULL;
    if (below)
        bundle_leave_out_below(pool, bundle, below, why);
}

void bundle_leave_out_below(struct pool *pool, struct bundle *bundle, const char *relative_path,
                            const char *why)
{
    struct stat info;
    size_t kept = 0;
    for (size_t i = 0; i < bundle->files.count; i++) {
        const char *path = bundle->files.files[i]->path;
        if (!text_equal(path, relative_path) && !path_below(relative_path, path))
            bundle->files.files[kept++] = bundle->files.files[i];
    }
    bundle->files.count = kept;
    forget_omission(bundle, relative_path);
    if (file_path_is_safe(relative_path) &&
        fstatat(bundle->folder_fd, relative_path, &info, AT_SYMLINK_NOFOLLOW) == 0)
        bundle_note_omission(pool, bundle,
                             (struct omission){relative_path, why, S_ISDIR(info.st_mode), false});
}

void bundle_leave_out_untracked(struct pool *pool, struct bundle *bundle, const char *relative_path,
                                const char *why)
{
    if (!tracked_has(&bundle->tracked, path_join(pool, bundle->folder, relative_path))) {
        bundle_leave_out_below(pool, bundle, relative_path, why);
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < bundle->files.count; i++) {
        Dt__File *file = bundle->files.files[i];
        if (!path_below(relative_path, file->path) ||
            tracked_has(&bundle->tracked, path_join(pool, bundle->folder, file->path)))
            bundle->files.files[kept++] = file;
        else if (tracked_has(&bundle->tracked,
                             path_join(pool, bundle->folder, path_parent(pool, file->path))))
            bundle_note_omission(pool, bundle,
                                 (struct omission){file->path, why,
                                                   file->kind == DT__FILE_KIND__FILE_FOLDER,
                                                   false});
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
