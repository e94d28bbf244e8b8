#include "coordinator/code/changes.h"

#include <string.h>

#include "common/text.h"
#include "coordinator/code/secrets.h"

#define DIFF_LIMIT (4 * MIB)
#define NEW_FILE_LIMIT (256 * KIB)
#define FILE_HEADING "diff --git "

/* What is held back stays out of the patch too, and a deleted file is only named. */
static void add_tracked(struct pool *pool, const struct bundle *bundle, struct buf *diff)
{
    struct strings words = {0};
    STRINGS_ADD(pool, &words, "diff", "HEAD", "--relative", "--irreversible-delete", "--no-color",
                "--no-ext-diff", "--no-textconv", "--no-renames", "--src-prefix=a/",
                "--dst-prefix=b/", "--", ".");
    for (size_t i = 0; i < bundle->omission_count; i++) {
        const char *path = bundle->omissions[i].path;
        if (bundle->omissions[i].why &&
            tracked_has(&bundle->tracked, path_join(pool, bundle->folder, path)))
            strings_add(pool, &words, pool_printf(pool, ":(exclude,literal)%s", path));
    }
    git_ask(bundle->folder, &words, diff, &(struct dt_err){0});
}

static void add_new_file(const struct bundle *bundle, const Dt__File *file, struct buf *diff)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf bytes = {0};
    const char *path = file->path;
    bool is_link = file->kind == DT__FILE_KIND__FILE_LINK;
    buf_printf(diff, FILE_HEADING "a/%s b/%s\nnew file mode %s\n", path, path,
               is_link             ? "120000"
               : file->mode & 0100 ? "100755"
                                   : "100644");
    if (is_link)
        buf_add_text(&bytes, file->target);
    else if (file_read(path_join(&pool, bundle->folder, path), NEW_FILE_LIMIT, &bytes,
                       &(struct dt_err){0}) < 0 ||
             strlen(buf_text(&bytes)) != bytes.len) {
        buf_printf(diff, "Binary files /dev/null and b/%s differ\n", path);
        return;
    }
    struct strings lines = {0};
    bool ends_a_line = text_ends_with(buf_text(&bytes), "\n");
    char *rest = bytes.len ? pool_copy(&pool, bytes.data, bytes.len - ends_a_line) : NULL;
    for (char *line; (line = text_split(&rest, '\n'));)
        strings_add(&pool, &lines, line);
    if (lines.count)
        buf_printf(diff, "--- /dev/null\n+++ b/%s\n@@ -0,0 +1,%zu @@\n+%s\n%s", path, lines.count,
                   strings_join(&pool, &lines, "\n+"),
                   ends_a_line ? "" : "\\ No newline at end of file\n");
}

/* A file that the patch cannot hold is named in a line that `git apply` passes over, as it would
 * refuse the whole patch. */
static void add_what_applies(const char *text, struct buf *patch)
{
    for (const char *next; *text; text = next) {
        AUTO(pool_free) struct pool pool = {0};
        next = strstr(text, "\n" FILE_HEADING);
        next = next ? next + 1 : text + strlen(text);
        const char *part = pool_copy(&pool, text, (size_t)(next - text));
        const char *why = strstr(part, "\ndeleted file mode ")     ? "it was deleted"
                          : strstr(part, "\nBinary files ")        ? "it is large or binary"
                          : patch->len + strlen(part) > DIFF_LIMIT ? "the patch is full"
                                                                   : NULL;
        const char *names = text_after(part, FILE_HEADING) ? part + strlen(FILE_HEADING) : part;
        size_t both = strcspn(names, "\n");
        if (why)
            buf_printf(patch, "Left out, as %s: %.*s\n", why, (int)(both / 2), names);
        else
            buf_add_text(patch, part);
    }
}

static void add_without_secrets(char *text, const struct strings *masked, struct buf *diff)
{
    bool is_in_key = false;
    for (char *line; (line = text_split(&text, '\n')) && (*line || text);) {
        AUTO(pool_free) struct pool pool = {0};
        bool is_content = *line && strchr("+- ", *line), marks_key = strstr(line, "PRIVATE KEY");
        is_in_key = !text_after(line, FILE_HEADING) && (is_in_key || marks_key);
        if (is_content)
            buf_printf(diff, "%c%s\n", *line,
                       is_in_key ? "***" : secrets_hide_in_line(&pool, line + 1, masked));
        else if (text_after(line, "@@ ") && strstr(line + 2, "@@")) /* a line of code may follow */
            buf_printf(diff, "%.*s\n", (int)(strstr(line + 2, "@@") + 2 - line), line);
        else
            buf_printf(diff, "%s\n", line);
        is_in_key &= !(marks_key && strstr(line, "END"));
    }
}

const char *code_find_changes(struct pool *pool, const struct bundle *bundle,
                              const struct strings *masked, struct buf *diff)
{
    AUTO(buf_free) struct buf commit = {0}, whole = {0}, patch = {0};
    struct strings words = {0};
    STRINGS_ADD(pool, &words, "rev-parse", "--verify", "HEAD");
    if (!bundle->tracked.count ||
        git_ask(bundle->folder, &words, &commit, &(struct dt_err){0}) != 0)
        return NULL;
    add_tracked(pool, bundle, &whole);
    for (size_t i = 0; i < bundle->files.count && whole.len <= DIFF_LIMIT; i++) {
        const Dt__File *file = bundle->files.files[i];
        const char *path = path_join(pool, bundle->folder, file->path);
        struct stat info; /* some links are only dtrain's own */
        if (file->kind != DT__FILE_KIND__FILE_FOLDER && !tracked_has(&bundle->tracked, path) &&
            lstat(path, &info) == 0)
            add_new_file(bundle, file, &whole);
    }
    add_what_applies(buf_text(&whole), &patch);
    if (whole.len > DIFF_LIMIT)
        buf_add_text(&patch, "Further new files may be left out, as the patch is full.\n");
    add_without_secrets(buf_text(&patch), masked, diff);
    return text_trim(pool_string(pool, buf_text(&commit)));
}
