#include "agent/login/dialect.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"

extern const char login_tell_bash[], login_tell_zsh[], login_tell_fish[], login_tell_plain[],
    login_watch_bash[], login_watch_zsh[], login_bridge_bash[];

enum {
    FUNCTION_NAME_LIMIT = 100
};

enum dialect dialect_of(const char *shell)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *real = path_real(&pool, shell), *name = path_base(real ? real : shell);
    return strstr(name, "bash")   ? DIALECT_BASH
           : strstr(name, "zsh")  ? DIALECT_ZSH
           : strstr(name, "csh")  ? DIALECT_CSH
           : strstr(name, "fish") ? DIALECT_FISH
                                  : DIALECT_PLAIN;
}

const char *dialect_telling_script(enum dialect dialect)
{
    return dialect == DIALECT_BASH   ? login_tell_bash
           : dialect == DIALECT_ZSH  ? login_tell_zsh
           : dialect == DIALECT_FISH ? login_tell_fish
                                     : login_tell_plain;
}

const char *dialect_watching_script(enum dialect dialect)
{
    return dialect == DIALECT_BASH  ? login_watch_bash
           : dialect == DIALECT_ZSH ? login_watch_zsh
                                    : NULL;
}

static void add_csh_quoted(struct buf *out, const char *text)
{
    buf_add_text(out, "'");
    for (; *text; text++) {
        if (*text == '\'' || *text == '!')
            buf_add_text(out, *text == '!' ? "\\!" : "'\\''");
        else
            buf_add(out, text, 1);
    }
    buf_add_text(out, "'");
}

/* A csh has aliases in place of functions. Those that act on the shell itself are offered, as
 * `conda` and `module` do, and not the likes of `rm -i`, which are for people. */
static void read_aliases(struct pool *pool, char *rest, struct strings *names, struct buf *script)
{
    buf_add_text(script, "set prompt = '% '\n"); /* which conda and the like build on */
    for (char *body; (body = text_split(&rest, '\n'));) {
        const char *name = text_split(&body, '\t');
        if (!body || !text_is_name(name + strspn(name, "_"), FUNCTION_NAME_LIMIT) ||
            !(strstr(body, "source") || strstr(body, "eval") || strstr(body, "setenv")))
            continue;
        if (*body == '(' && text_ends_with(body, ")")) { /* how several words are listed */
            body[strlen(body) - 1] = '\0';
            body++;
        }
        strings_add(pool, names, name);
        buf_printf(script, "alias %s ", name);
        add_csh_quoted(script, body);
        buf_add_text(script, "\n");
    }
}

/* The first line has the names, and the rest defines them. */
static void read_functions(struct pool *pool, char *rest, struct strings *names, struct buf *script)
{
    char *line = text_split(&rest, '\n');
    for (char *name; (name = text_split(&line, ' '));)
        strings_add(pool, names, name);
    buf_add_text(script, rest ? rest : "");
}

void dialect_add_functions(const char *shell, const char *listed, struct buf *out)
{
    enum dialect dialect = dialect_of(shell);
    if (dialect == DIALECT_BASH)
        buf_add_text(out, listed);
    if (dialect == DIALECT_BASH || dialect == DIALECT_PLAIN)
        return;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf script = {0};
    struct strings names = {0}, offered = {0};
    (dialect == DIALECT_CSH ? read_aliases : read_functions)(&pool, pool_string(&pool, listed),
                                                             &names, &script);
    for (size_t i = 0; i < names.count; i++)
        if (text_is_name(names.items[i], FUNCTION_NAME_LIMIT))
            strings_add(&pool, &offered, names.items[i]);
    if (offered.count)
        buf_printf(out, "%s_dtrain_shell=(%s %s)\n_dtrain_definitions=%s\n_dtrain_offer %s\n",
                   login_bridge_bash, text_shell_quote(&pool, shell),
                   dialect == DIALECT_FISH ? "--no-config" : "-f",
                   text_shell_quote(&pool, buf_text(&script)), strings_join(&pool, &offered, " "));
}
