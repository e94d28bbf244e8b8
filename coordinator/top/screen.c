#include "coordinator/top/screen.h"

#include <curses.h>
#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <term.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

static struct {
    struct termios modes;
    char leaving[128]; /* what endwin() would write, for a handler that cannot call it */
    int errors_fd;
    void (*on_death)(void);
    bool has_colour;
} before;

static void die(int number)
{
    int saved = errno;
    io_write_all(STDOUT_FILENO, before.leaving, strlen(before.leaving), 0);
    tcsetattr(STDIN_FILENO, TCSANOW, &before.modes);
    before.on_death();
    raise(number);
    errno = saved;
}

static void prepare_for_death(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGSEGV, SIGBUS, SIGFPE};
    static const char *const capabilities[] = {"sgr0", "cnorm", "rmkx", "rmcup"};
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        const char *sequence = tigetstr(capabilities[i]);
        size_t used = strlen(before.leaving);
        if (sequence && !strstr(sequence, "$<"))
            text_copy(before.leaving + used, sizeof before.leaving - used, sequence);
    }
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        sigaction(fatal[i], &(struct sigaction){.sa_handler = die, .sa_flags = SA_RESETHAND}, NULL);
}

int screen_check(struct dt_err *err)
{
    if (!is_terminal(stdout) || tcgetattr(STDIN_FILENO, &before.modes) < 0)
        return dt_fail(err, DT_EUSAGE, "`dtrain status --watch`, or `dtrain serve`",
                       "top needs a terminal");
    setlocale(LC_CTYPE, ""); /* before there are threads */
    return 0;
}

int screen_open(void (*on_death)(void), struct dt_err *err)
{
    if (!newterm(NULL, stdout, stdin))
        return dt_fail(err, DT_EFAILED, "TERM=xterm", "the terminal '%s' is unknown",
                       env_own_or("TERM", ""));
    before.on_death = on_death;
    prepare_for_death();
    AUTO(io_close) int nothing = open("/dev/null", O_WRONLY | O_CLOEXEC);
    before.errors_fd = io_close_on_exec(dup(STDERR_FILENO));
    dup2(nothing, STDERR_FILENO);
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    curs_set(0);
    before.has_colour =
        wants_colour(stdout) && has_colors() && start_color() == OK && use_default_colors() == OK;
    static const short colours[] = {
        [GOOD] = COLOR_GREEN, [WARY] = COLOR_YELLOW, [BAD] = COLOR_RED, [ACCENT] = COLOR_CYAN};
    for (int ink = GOOD; ink <= ACCENT && before.has_colour; ink++)
        init_pair((short)ink, colours[ink], -1);
    return 0;
}

void screen_close(void)
{
    endwin();
    dup2(before.errors_fd, STDERR_FILENO);
}

int screen_rows(void)
{
    return LINES;
}

int screen_columns(void)
{
    return COLS;
}

bool screen_has_blocks(void)
{
    return text_equal(nl_langinfo(CODESET), "UTF-8");
}

void screen_clear(void)
{
    erase();
}

static attr_t attributes_of(enum ink ink)
{
    static const attr_t plain[] = {
        [STRONG] = A_BOLD, [FAINT] = A_DIM, [BAD] = A_BOLD, [HEADING] = A_REVERSE};
    return plain[ink] | (before.has_colour && ink >= GOOD && ink <= ACCENT ? COLOR_PAIR(ink) : 0);
}

int screen_put(int row, int column, int width, enum ink ink, const char *text)
{
    int end = MIN(column + width, COLS);
    if (row < 0 || row >= LINES)
        return column;
    attrset(attributes_of(ink));
    for (size_t length; *text && column < end; text += length) {
        wchar_t character;
        length = MAX(text_character_length(text, strnlen(text, 4)), 1);
        bool is_known =
            mbrtowc(&character, text, length, &(mbstate_t){0}) == length && wcwidth(character) > 0;
        int cells = is_known ? wcwidth(character) : 1;
        if (column + cells > end)
            break;
        mvaddnstr(row, column,
                  is_known        ? text
                  : *text == '\t' ? " "
                                  : "?",
                  is_known ? (int)length : 1);
        column += cells;
    }
    return column;
}

enum key screen_show(int wait_ms)
{
    refresh();
    timeout(wait_ms);
    switch (getch()) {
    case 'q':
        return QUIT;
    case KEY_UP:
    case 'k':
        return LINE_UP;
    case KEY_DOWN:
    case 'j':
        return LINE_DOWN;
    case KEY_PPAGE:
        return PAGE_UP;
    case KEY_NPAGE:
    case ' ':
        return PAGE_DOWN;
    default:
        return tcgetattr(STDIN_FILENO, &(struct termios){0}) < 0 ? QUIT
                                                                 : NO_KEY; /* it has hung up */
    }
}
