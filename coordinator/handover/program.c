/* A copy of dtrain that needs nothing of the machine that it runs on but its kernel. */
#include "coordinator/handover/internal.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/spawn.h"
#include "common/text.h"

#define LARGEST_FILE (512 * MIB)
#define LISTING_MS SECONDS(30)

/* Its own loader runs it, as the machine's may be older than these libraries. */
#define WRAPPER                                                                                    \
    "#!/bin/sh\n"                                                                                  \
    "lib=${0%%/*}/../lib\n"                                                                        \
    "exec \"$lib/%s\" --library-path \"$lib\" \"$lib/%s\" \"$@\"\n"

static int copy_file(const char *from, const char *to, struct dt_err *err)
{
    AUTO(buf_free) struct buf contents = {0};
    if (file_exists(to))
        return 0;
    return file_read(from, LARGEST_FILE, &contents, err) < 0
               ? -1
               : file_replace(to, contents.data, contents.len, 0755, SURVIVES_CRASH, err);
}

/* ldd prints "NAME => PATH (ADDRESS)" for a library, and "PATH (ADDRESS)" for the loader. */
static int copy_libraries(struct pool *pool, char *listing, const char *lib, const char **loader,
                          struct dt_err *err)
{
    for (char *line; (line = text_split(&listing, '\n'));) {
        char *name = text_trim(line), *arrow = strstr(name, " => "), *address = strrchr(name, '(');
        char *path = arrow ? arrow + strlen(" => ") : name;
        if (*path != '/' || !address)
            continue;
        address[-1] = '\0';
        if (arrow)
            *arrow = '\0';
        if (*name == '/')
            *loader = path_base(name);
        if (copy_file(path, path_join(pool, lib, path_base(name)), err) < 0)
            return -1;
    }
    return 0;
}

/* `found` is a shell's word for its path. */
static int pack(const char *folder, const char *name, const char *found, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(captured_free) struct captured said = {0};
    char *argv[] = {"sh", "-c", pool_printf(&pool, "p=%s && echo \"$p\" && ldd \"$p\"", found),
                    NULL};
    const char *lib = path_join(&pool, folder, "lib"), *bin = path_join(&pool, folder, "bin");
    if (folder_make(lib, 0700, err) < 0 || folder_make(bin, 0700, err) < 0 ||
        spawn_capture(argv, "", 0, LISTING_MS, &said, err) < 0)
        return -1;
    char *listing = buf_text(&said.output);
    const char *program = text_split(&listing, '\n'), *loader = NULL;
    if (said.exit_code == 0 && copy_libraries(&pool, listing, lib, &loader, err) < 0)
        return -1;
    if (!loader)
        return dt_fail(err, DT_EFAILED, NULL, "ldd does not say which libraries %s needs: %.200s",
                       name, text_trim(buf_text(&said.errors)));
    const char *wrapper = pool_printf(&pool, WRAPPER, loader, name);
    if (copy_file(program, path_join(&pool, lib, name), err) < 0)
        return -1;
    return file_replace(path_join(&pool, bin, name), wrapper, strlen(wrapper), 0755, SURVIVES_CRASH,
                        err);
}

int program_pack(const char *folder, bool with_ssh, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *own = path_real(&pool, "/proc/self/exe");
    if (!own)
        return dt_fail_errno(err, "cannot find dtrain's own file");
    if (pack(folder, "dtrain", text_shell_quote(&pool, own), err) < 0)
        return -1;
    return with_ssh ? pack(folder, "ssh", "$(command -v ssh)", err) : 0;
}
