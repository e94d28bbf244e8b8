#include "agent/launchers/mentions.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"

#define SCRIPT_LIMIT (256 * KIB)
#define BETWEEN_WORDS " \t\r\n\"'`;&|()=@\\"

enum {
    MOST_SCRIPTS = 32
};

struct search {
    struct pool *pool;
    const char *folder;
    struct strings scripts; /* that have been read */
};

static bool text_mentions(struct search *search, const char *text, const char *beside);

static bool is_launcher(const char *word, const char *before)
{
    static const char *const names[] = {"torchrun",
                                        "torch.distributed.run",
                                        "torch.distributed.launch",
                                        "accelerate-launch",
                                        "accelerate.commands.launch",
                                        "deepspeed",
                                        NULL};
    return text_is_among(path_base(word), names) ||
           (text_equal(word, "launch") && strstr(before, "accelerate"));
}

static bool script_mentions(struct search *search, const char *path)
{
    AUTO(buf_free) struct buf text = {0};
    struct stat info;
    if (search->scripts.count == MOST_SCRIPTS || strings_contain(&search->scripts, path) ||
        stat(path, &info) < 0 || !S_ISREG(info.st_mode) ||
        file_read(path, SCRIPT_LIMIT, &text, &(struct dt_err){0}) < 0)
        return false;
    strings_add(search->pool, &search->scripts, path);
    const char *first_line =
        pool_copy(search->pool, buf_text(&text), strcspn(buf_text(&text), "\n"));
    bool is_python = text_after(first_line, "#!") && strstr(first_line, "python");
    return !is_python && text_mentions(search, buf_text(&text), path_parent(search->pool, path));
}

static bool leads_to_launcher(struct search *search, const char *word, const char *beside)
{
    struct pool *pool = search->pool;
    if (text_equal(word, "make"))
        return script_mentions(search, path_join(pool, search->folder, "Makefile")) ||
               script_mentions(search, path_join(pool, search->folder, "makefile"));
    bool may_be_script = text_ends_with(word, ".sh") || text_ends_with(word, ".bash") ||
                         text_ends_with(word, ".mk") ||
                         (strchr(word, '/') && !strchr(path_base(word), '.'));
    if (!may_be_script)
        return false;
    /* The last is for such as $(dirname "$0")/train.sh. */
    return script_mentions(search, *word == '/' ? word : path_join(pool, search->folder, word)) ||
           script_mentions(search, path_join(pool, beside, path_base(word)));
}

static bool text_mentions(struct search *search, const char *text, const char *beside)
{
    const char *before = "";
    for (const char *at = text; *(at += strspn(at, BETWEEN_WORDS));) {
        if (*at == '#') {
            at += strcspn(at, "\n");
            continue;
        }
        const char *word = pool_copy(search->pool, at, strcspn(at, BETWEEN_WORDS));
        if (is_launcher(word, before) || leads_to_launcher(search, word, beside))
            return true;
        at += strlen(word);
        before = word;
    }
    return false;
}

/* A Python script's own arguments, such as `--strategy deepspeed`, start nothing. */
static size_t count_telling_words(const struct strings *argv)
{
    if (!text_after(path_base(argv->items[0]), "python"))
        return argv->count;
    for (size_t i = 1; i < argv->count; i++)
        if (*argv->items[i] != '-')
            return i + 1;
    return argv->count;
}

bool launcher_is_mentioned(const struct process_spec *command)
{
    AUTO(pool_free) struct pool pool = {0};
    struct search search = {&pool, .folder = command->folder};
    struct strings words = {command->argv.items, count_telling_words(&command->argv)};
    return text_mentions(&search, strings_join(&pool, &words, "\n"), command->folder);
}
