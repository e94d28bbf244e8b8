#include "coordinator/image/held_back.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/code/credentials.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_list.h"

/* docker takes another ignore file only from beside the Dockerfile, so that is copied. */
#define OWN_DOCKERFILE ".dtrain/build.Dockerfile"
#define IGNORE_ENDING ".dockerignore"

enum {
    MOST_NAMED = 5
};

struct search {
    struct pool *pool;
    const char *here;
    struct credential_rules credentials;
    struct ignore_rules theirs;
    bool has_exceptions; /* which may reach into a folder that is ignored */
    struct strings found;
};

static int choose(void *context, const char *path, const struct stat *info, struct dt_err *err)
{
    (void)err;
    struct search *search = context;
    AUTO(pool_free) struct pool pool = {0};
    const char *real = path_join(&pool, search->here, path);
    bool is_folder = S_ISDIR(info->st_mode);
    if (!*path)
        return WALK_ENTER;
    bool is_ignored = ignore_judge(&search->theirs, path, is_folder) == IGNORED;
    if (is_ignored && !(is_folder && search->has_exceptions))
        return WALK_SKIP;
    if (!ignore_includes_by_name(&search->theirs, path, is_folder) &&
        credential_find(&search->credentials, real, info).kind) {
        strings_add(search->pool, &search->found, pool_string(search->pool, path));
        return WALK_SKIP;
    }
    /* Python's packages bring keys for their own tests. */
    bool is_entered = is_folder && access(real, R_OK | X_OK) == 0 &&
                      !text_equal(path_base(path), ".git") &&
                      !file_exists(path_join(&pool, real, "pyvenv.cfg"));
    return is_entered ? WALK_ENTER : WALK_SKIP;
}

static int read_theirs(struct search *search, bool is_podman, const char *dockerfile,
                       struct buf *text, struct dt_err *err)
{
    struct pool *pool = search->pool;
    const char *path = pool_printf(pool, "%s" IGNORE_ENDING, dockerfile);
    if (!file_exists(path))
        path = is_podman && file_exists(".containerignore") ? ".containerignore" : IGNORE_ENDING;
    if (file_exists(path) && file_read_text(path, MIB, text, err) < 0)
        return -1;
    char *rest = pool_string(pool, buf_text(text));
    for (char *line; (line = text_split(&rest, '\n'));) {
        line = text_trim(line);
        bool is_exception = *line == '!';
        search->has_exceptions |= is_exception;
        /* Unlike git's, each starts at the top. To podman, one that says so matches nothing. */
        if (*line && *line != '#' && !(is_podman && *line == '/'))
            ignore_add(pool, &search->theirs, "",
                       pool_printf(pool, "%s/%s", is_exception ? "!" : "",
                                   path_tidy(pool, line + is_exception)));
    }
    return 0;
}

static void add_pattern(struct buf *text, const char *path)
{
    buf_add_text(text, "\n");
    for (const char *at = path; *at; at++) {
        if (strchr("*?[]\\", *at) || (at == path && strchr("#!", *at)))
            buf_add_text(text, "\\");
        buf_add(text, (unsigned char)*at <= ' ' ? "?" : at, 1);
    }
}

int held_back_add_flags(struct pool *pool, const char *engine, const char *dockerfile,
                        struct strings *argv, struct dt_err *err)
{
    struct search search = {pool, path_real(pool, "."), .credentials = credential_rules_make(pool)};
    bool is_podman = strstr(engine, "podman");
    AUTO(buf_free) struct buf ignored = {0}, steps = {0};
    AUTO(io_close) int fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || !search.here)
        return dt_fail_errno(err, "cannot open this folder");
    if (read_theirs(&search, is_podman, dockerfile, &ignored, err) < 0 ||
        file_list_walk(pool, &(struct walk){fd, choose, &search}, "", &(struct file_list){0}, err) <
            0)
        return -1;
    size_t count = search.found.count;
    strings_add(pool, argv, pool_printf(pool, "--file=%s", count ? OWN_DOCKERFILE : dockerfile));
    if (!count)
        return 0;
    for (size_t i = 0; i < count; i++)
        add_pattern(&ignored, search.found.items[i]);
    if (is_podman)
        strings_add(pool, argv, "--ignorefile=" OWN_DOCKERFILE IGNORE_ENDING);
    /* Its legacy builder would pass over that file. With this, docker uses BuildKit or fails. */
    else if (setenv("DOCKER_BUILDKIT", "1", 1) < 0)
        return dt_fail_errno(err, "cannot ask docker for BuildKit");
    say("held back from the image, as keys or credentials: %s%s; a line !NAME in " IGNORE_ENDING
        " lets one in",
        strings_join(pool, &(struct strings){search.found.items, MIN(count, MOST_NAMED)}, ", "),
        count > MOST_NAMED ? pool_printf(pool, " and %zu more", count - MOST_NAMED) : "");
    if (file_read(dockerfile, MIB, &steps, err) < 0 ||
        file_replace(OWN_DOCKERFILE, buf_text(&steps), steps.len, 0644, SURVIVES_CRASH, err) < 0)
        return -1;
    return file_replace(OWN_DOCKERFILE IGNORE_ENDING, ignored.data, ignored.len, 0644,
                        SURVIVES_CRASH, err);
}
