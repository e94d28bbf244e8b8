#include "coordinator/ui/say.h"

#include <ctype.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/outlet.h"

#define ERASE_LINE "\r\033[K"

static pthread_mutex_t speaking = PTHREAD_MUTEX_INITIALIZER;
static bool passing_line_shown;

bool is_terminal(FILE *stream)
{
    return isatty(outlet_destination(fileno(stream))) &&
           !(env_own("TERM") && text_equal(env_own("TERM"), "dumb"));
}

bool wants_colour(FILE *stream)
{
    return is_terminal(stream) && !env_own("NO_COLOR");
}

size_t terminal_width(FILE *stream)
{
    struct winsize size;
    return ioctl(outlet_destination(fileno(stream)), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

static void begin_line(void)
{
    fflush(stdout);
    pthread_mutex_lock(&speaking);
    if (passing_line_shown)
        fputs(ERASE_LINE, stderr);
    passing_line_shown = false;
}

static void PRINTF_LIKE(2, 0) say_after(const char *lead, const char *format, va_list args)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *text =
        text_printable(&pool, hints_name_cluster(&pool, pool_vprintf(&pool, format, args)));
    begin_line();
    fprintf(stderr, "%s%s\n", lead, text);
    pthread_mutex_unlock(&speaking);
}

void say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say_after("", format, args);
    va_end(args);
}

void say_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say_after(wants_colour(stderr) ? "\033[33mwarning:\033[m " : "warning: ", format, args);
    va_end(args);
}

void say_error(const struct dt_err *err)
{
    struct dt_err complete = *err;
    hints_complete(&complete);
    begin_line();
    dt_err_print(wants_colour(stderr) ? "\033[31mdtrain\033[m" : "dtrain", &complete);
    pthread_mutex_unlock(&speaking);
}

void say_quoted(FILE *out, const char *text)
{
    AUTO(pool_free) struct pool pool = {0};
    char *rest = *text ? pool_string(&pool, text) : NULL;
    for (char *line; (line = text_split(&rest, '\n'));)
        fprintf(out, "  | %s\n", text_printable(&pool, line));
}

void say_passing(const char *text)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t width = terminal_width(stderr);
    begin_line();
    if (text && is_terminal(stderr)) {
        fputs(text_shorten(&pool, text_printable(&pool, text), width > 20 ? width - 1 : 79),
              stderr);
        passing_line_shown = true;
    }
    pthread_mutex_unlock(&speaking);
}

bool confirm(bool assume_yes, const char *question)
{
    if (assume_yes || !isatty(STDIN_FILENO))
        return true;
    char answer[64] = "";
    begin_line();
    /* Even if that is a pipe: `dtrain destroy --all 2>&1 | tee log` is no consent. */
    fprintf(stderr, "%s [y/N] ", question);
    pthread_mutex_unlock(&speaking);
    return fgets(answer, sizeof answer, stdin) && tolower((unsigned char)*text_trim(answer)) == 'y';
}

void say_flags_are_idle(const char *place, const struct strings *names)
{
    AUTO(pool_free) struct pool pool = {0};
    if (names->count)
        say("of no effect at %s: --%s", place, strings_join(&pool, names, ", --"));
}
