#include "coordinator/code/project.h"

#include <fcntl.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define TEXT_LIMIT (4 * MIB)

static bool has_any(struct pool *pool, const char *folder, const char *const *names)
{
    for (; *names; names++)
        if (file_exists(path_join(pool, folder, *names)))
            return true;
    return false;
}

static bool is_a_root(struct pool *pool, const char *folder)
{
    return has_any(pool, folder, (const char *[]){".git", "pyproject.toml", "setup.py", NULL});
}

/* ~/src holds projects, and is no part of one. */
static bool may_be_root(struct pool *pool, const char *folder)
{
    const char *home = path_real(pool, env_own_or("HOME", "/")), *here = path_real(pool, ".");
    if (text_equal(folder, "/") || (home && text_equal(folder, home)))
        return false;
    return is_a_root(pool, folder) || (here && text_equal(folder, here)) ||
           has_any(pool, folder, (const char *[]){"requirements.txt", "dtrain.yaml", NULL});
}

static const char *read_text(struct pool *pool, const char *path)
{
    AUTO(buf_free) struct buf text = {0};
    file_read(path, TEXT_LIMIT, &text, &(struct dt_err){0});
    return pool_string(pool, buf_text(&text));
}

/* As a path or the start of one, and not as a word of a sentence or an import. */
static bool mentions(const char *text, const char *name, const char *before)
{
    for (const char *at = text; (at = strstr(at, name)); at++) {
        const char *start = at - text >= 2 && text_after(at - 2, "./") ? at - 2 : at;
        if ((start == text || strchr(before, start[-1])) && strchr("\n /\"'", at[strlen(name)]))
            return true;
    }
    return false;
}

static const char *find_ambiguous_name(struct pool *pool, const char *root, const char *script,
                                       const char *script_folder, const char *words)
{
    struct strings names = {0};
    const char *source = read_text(pool, script);
    folder_list(pool, AT_FDCWD, script_folder, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (file_exists(path_join(pool, root, name)) &&
            (mentions(words, name, "\n =\"'") ||
             mentions(source, name, text_ends_with(script, ".py") ? "\"'" : " =\"'")))
            return name;
    }
    return NULL;
}

const char *project_find_root(struct pool *pool, const char *script, const char *script_folder,
                              const char *words)
{
    for (const char *folder = script_folder; !text_equal(folder, "/") && !is_a_root(pool, folder);
         folder = path_parent(pool, folder)) {
        const char *root = path_parent(pool, folder), *name = path_base(folder);
        if (!(text_equal(name, "scripts") || text_equal(name, "src")) || !may_be_root(pool, root))
            continue;
        const char *ambiguous = find_ambiguous_name(pool, root, script, script_folder, words);
        if (!ambiguous)
            return root;
        say_warning("both the script's folder and %s have a %s, so only the script's folder is the "
                    "code; for the whole project, give --workdir %s",
                    root, ambiguous, text_shell_quote(pool, root));
        break;
    }
    return NULL;
}

static void add_link(struct pool *pool, struct bundle *bundle, const char *path)
{
    const char *folder = path_parent(pool, bundle->script), *below = path_below(folder, path);
    char *name = below ? pool_copy(pool, below, strcspn(below, "/")) : NULL;
    if (!name || file_exists(path_join(pool, bundle->folder, name)))
        return;
    Dt__File *link = NEW_MESSAGE(pool, file);
    link->path = name;
    link->kind = DT__FILE_KIND__FILE_LINK;
    link->mode = 0777;
    link->target = path_join(pool, folder, name);
    link->size = strlen(link->target);
    file_list_add(pool, &bundle->files, link);
}

void project_link_script_folder(struct pool *pool, struct bundle *bundle)
{
    const char *folder = path_parent(pool, bundle->script);
    struct file_list all = bundle->files;
    for (size_t i = 0; i < all.count; i++) {
        const char *below = path_below(folder, all.files[i]->path);
        if (below && !strchr(below, '/'))
            add_link(pool, bundle, all.files[i]->path);
    }
    file_list_sort(&bundle->files);
}

void project_link_data(struct pool *pool, struct bundle *bundle, const char *destination)
{
    if (bundle->is_whole_project)
        add_link(pool, bundle, destination);
    file_list_sort(&bundle->files);
}

static bool has_file(struct pool *pool, const struct bundle *bundle, const char *folder,
                     const char *stem, const char *ending)
{
    return file_list_find(&bundle->files, pool_printf(pool, "%s%s%s", folder, stem, ending));
}

int project_check_module(struct pool *pool, const struct bundle *bundle, const char *module,
                         struct dt_err *err)
{
    if (!*module || *module == '-' || strchr(module, '/') || text_ends_with(module, ".py"))
        return dt_fail(err, DT_EUSAGE, "-m pkg.train, or --script pkg/train.py",
                       "-m takes a module's name, not '%s'", module);
    char *path = pool_string(pool, module);
    for (char *dot = path; (dot = strchr(dot, '.'));)
        *dot = '/';
    const char *package = pool_copy(pool, path, strcspn(path, "/"));
    bool has_package = false;
    for (int i = 0; i < 2; i++) {
        const char *folder = i ? "src/" : "";
        if (has_file(pool, bundle, folder, path, ".py") ||
            has_file(pool, bundle, folder, path, "/__main__.py"))
            return 0;
        has_package |= has_file(pool, bundle, folder, package, "/__init__.py");
    }
    if (!has_package) /* it may be installed */
        return 0;
    return dt_fail(err, DT_EUSAGE, NULL, "the code in %s has no module %s", bundle->folder, module);
}

static bool has_line_that_starts(const char *text, const char *start)
{
    for (const char *line = text; line; line = strchr(line, '\n'))
        if (text_after(line += strspn(line, "\xef\xbb\xbf\n \t"), start))
            return true;
    return false;
}

const char *project_requirements(struct pool *pool, const struct bundle *bundle)
{
    bool has_project = file_list_find(&bundle->files, "pyproject.toml");
    const char *project =
        has_project ? read_text(pool, path_join(pool, bundle->folder, "pyproject.toml")) : "";
    bool lists_dependencies = has_line_that_starts(project, "[tool.poetry.dependencies]") ||
                              (has_line_that_starts(project, "[project]") &&
                               has_line_that_starts(project, "dependencies"));
    if (has_project && file_list_find(&bundle->files, "uv.lock"))
        return "uv.lock";
    if (lists_dependencies)
        return "pyproject.toml";
    if (file_list_find(&bundle->files, "requirements.txt"))
        return "requirements.txt";
    /* Many a project has the file only for the settings of its tools. */
    return has_line_that_starts(project, "[project]") ? "pyproject.toml" : NULL;
}
