#include "agent/group/command_print.h"

#include <sodium.h>
#include <string.h>

#include "common/text.h"

#define DIGITS "0123456789"

static uint64_t hash_word(const Dt__JobSpec *spec, const char *word)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)word, strlen(word), spec->key.data,
                       spec->key.len);
    return le_get(hash, sizeof(uint64_t));
}

/* As --machine-rank 1 does. --seed 1 is likelier to be another experiment. */
static bool speaks_of_the_node(const char *word)
{
    static const char *const names[] = {"rank", "node", "machine", "host", "shard", "worker"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_contains_any_case(word, names[i]))
            return true;
    return false;
}

static const char *with_rank_zero(struct pool *pool, const char *word, int64_t rank)
{
    AUTO(buf_free) struct buf text = {0};
    const char *own = pool_printf(pool, "%lld", (long long)rank);
    while (*word) {
        size_t digits = strspn(word, DIGITS), length = digits ? digits : 1;
        bool is_rank = digits == strlen(own) && text_after(word, own);
        buf_add(&text, is_rank ? "0" : word, is_rank ? 1 : length);
        word += length;
    }
    return pool_string(pool, buf_text(&text));
}

Dt__CommandPrint *command_print_make(struct pool *pool, const Dt__JobSpec *spec, int64_t rank)
{
    Dt__CommandPrint *print = NEW_MESSAGE(pool, command_print);
    struct strings words = {0};
    if (*spec->script)
        strings_add(pool, &words, spec->script);
    strings_add_all(pool, &words, spec->args, spec->n_args);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        /* The code may lie elsewhere on each node. */
        if (i == 0 || (*word == '/' && text_ends_with(word, ".py")))
            word = path_base(word);
        bool may_hold_rank =
            speaks_of_the_node(word) || (i && speaks_of_the_node(words.items[i - 1]));
        POOL_APPEND(pool, print->words, print->n_words, hash_word(spec, word));
        POOL_APPEND(pool, print->words_at_rank_zero, print->n_words_at_rank_zero,
                    hash_word(spec, may_hold_rank ? with_rank_zero(pool, word, rank) : word));
    }
    return print;
}

int command_print_check(const Dt__CommandPrint *leads, const Dt__CommandPrint *members,
                        struct dt_err *err)
{
    if (!leads || !members)
        return 0;
    size_t same = 0,
           count = MIN(leads->n_words, MIN(members->n_words, members->n_words_at_rank_zero));
    while (same < count && (leads->words[same] == members->words[same] ||
                            leads->words[same] == members->words_at_rank_zero[same]))
        same++;
    if (same == leads->n_words && same == members->n_words)
        return 0;
    return dt_fail(err, DT_EEXISTS, NULL, "node 0 runs another command, from its word %zu on",
                   same + 1);
}
