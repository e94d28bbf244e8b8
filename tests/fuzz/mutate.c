#include "tests/fuzz/mutate.h"

#include <ctype.h>

enum {
    MOST_CHANGES = 4,
    LONGEST_RUN = 64
};

static const char *const numbers[] = {
    "0",     "-1",     "255", "65536", "2147483648", "4294967296", "9223372036854775807",
    "1e308", "-1e308", "nan", "0.5",   "null",       "",           "99999999999999999999",
};
static const char *const marks[] = {
    "\n", "\r", " ", "\"", "'", "\\", "/",  "../",  ":",    ",",    "=",        "[",
    "]",  "{",  "}", "%",  "*", "-",  "\t", "\033", "\xff", "\xc2", "\xe2\x80", PART_SEPARATOR,
};

static size_t below(uint64_t *state, size_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return limit ? (size_t)(*state >> 33) % limit : 0;
}

static void replace(struct mutant *mutant, size_t at, size_t removed, struct part added)
{
    removed = MIN(removed, mutant->size - at);
    if (mutant->size - removed + added.size > sizeof mutant->data)
        return;
    memmove(mutant->data + at + added.size, mutant->data + at + removed,
            mutant->size - at - removed);
    memcpy(mutant->data + at, added.data, added.size);
    mutant->size += added.size - removed;
}

static struct part word_of(uint64_t *state, const char *const *words, size_t count)
{
    const char *word = words[below(state, count)];
    return (struct part){word, strlen(word)};
}

static void replace_next_number(uint64_t *state, struct mutant *mutant, size_t at)
{
    while (at < mutant->size && !isdigit((unsigned char)mutant->data[at]))
        at++;
    size_t end = at;
    while (end < mutant->size && isdigit((unsigned char)mutant->data[end]))
        end++;
    replace(mutant, at, end - at, word_of(state, numbers, COUNT_OF(numbers)));
}

static void change(uint64_t *state, struct part donor, struct mutant *mutant)
{
    size_t at = below(state, mutant->size + 1), run = 1 + below(state, LONGEST_RUN);
    size_t from = below(state, donor.size), overwritten = below(state, 2);
    char byte = (char)below(state, 256);
    switch (below(state, 8)) {
    case 0:
        replace(mutant, at, 1, (struct part){&byte, 1});
        break;
    case 1:
        if (at < mutant->size)
            mutant->data[at] = (char)(mutant->data[at] ^ 1 << below(state, 8));
        break;
    case 2:
        replace(mutant, at, run, (struct part){"", 0});
        break;
    case 3:
        replace(mutant, at, overwritten * run,
                (struct part){donor.data + from, MIN(run, donor.size - from)});
        break;
    case 4:
        replace(mutant, at, overwritten, word_of(state, marks, COUNT_OF(marks)));
        break;
    case 5:
        mutant->size = at;
        break;
    default:
        replace_next_number(state, mutant, at);
    }
}

void mutate(uint64_t *random_state, const struct part *seeds, size_t count, struct mutant *mutant)
{
    mutant->size = 0;
    replace(mutant, 0, 0, seeds[below(random_state, count)]);
    for (size_t left = 1 + below(random_state, MOST_CHANGES); left > 0; left--)
        change(random_state, seeds[below(random_state, count)], mutant);
}
