#include "coordinator/machine/ssh_key.h"

#include <ctype.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

const char *ssh_key_find(struct pool *pool, const char *chosen)
{
    static const char *const usual[] = {"id_ed25519", "id_ecdsa", "id_rsa"};
    chosen = chosen ? chosen : env_own("DTRAIN_SSH_KEY");
    if (chosen) {
        char *path = path_absolute(pool, chosen);
        if (text_ends_with(path, ".pub"))
            *strrchr(path, '.') = '\0';
        return path;
    }
    for (size_t i = 0; env_own("HOME") && i < COUNT_OF(usual); i++) {
        const char *path = pool_printf(pool, "%s/.ssh/%s", env_own("HOME"), usual[i]);
        if (file_exists(path) && file_exists(pool_printf(pool, "%s.pub", path)))
            return path;
    }
    return NULL;
}

static bool is_key_word(const char *word)
{
    for (const char *at = word; at && *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("+/=-@.", *at))
            return false;
    return word && *word;
}

const char *ssh_key_public(struct pool *pool, const char *chosen, struct dt_err *err)
{
    const char *path = ssh_key_find(pool, chosen);
    if (!path) {
        dt_err_set(err, DT_ESTATE, "`ssh-keygen -t ed25519`, or name yours with --ssh-key",
                   "there is no SSH key in ~/.ssh");
        return NULL;
    }
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(pool_printf(pool, "%s.pub", path), 16 * KIB, &text, err) < 0) {
        err->code = DT_ESTATE;
        dt_err_hint(err, "ssh-keygen -y -f %s > %s.pub", path, path);
        return NULL;
    }
    char *rest = text_trim(buf_text(&text));
    const char *type = text_split(&rest, ' ');
    rest = rest ? text_trim(rest) : NULL;
    if (rest)
        rest[strcspn(rest, " \t\n")] = '\0';
    if (is_key_word(type) && is_key_word(rest) && text_after(rest, "AAAA"))
        return pool_printf(pool, "%s %s", type, rest);
    dt_err_set(err, DT_ESTATE, NULL, "%s.pub is not an OpenSSH public key", path);
    return NULL;
}

static bool prints(char *const *argv, const char *text)
{
    AUTO(captured_free) struct captured result = {0};
    struct dt_err ignored;
    spawn_capture(argv, NULL, 0, SECONDS(10), &result, &ignored);
    return strstr(buf_text(&result.output), text);
}

bool ssh_key_is_unlocked(const char *chosen, const char *public_key)
{
    AUTO(pool_free) struct pool pool = {0};
    char *path = (char *)ssh_key_find(&pool, chosen);
    return prints((char *[]){"ssh-keygen", "-y", "-P", "", "-f", path, NULL}, public_key) ||
           prints((char *[]){"ssh-add", "-L", NULL}, public_key);
}

int ssh_key_check(const char *chosen, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *public_key = ssh_key_public(&pool, chosen, err);
    if (public_key && !ssh_key_is_unlocked(chosen, public_key))
        say_warning("ssh may be unable to use %s without a passphrase; run `ssh-add`",
                    ssh_key_find(&pool, chosen));
    return public_key ? 0 : -1;
}

void ssh_key_examine(const char *chosen, struct checkup *checkup)
{
    struct dt_err err;
    const char *public_key = ssh_key_public(checkup->pool, chosen, &err);
    const char *path = ssh_key_find(checkup->pool, chosen);
    if (!public_key)
        checkup_add(checkup, "ssh key", FINDING_PROBLEM, err.hint, "%s", err.msg);
    else if (!ssh_key_is_unlocked(chosen, public_key))
        checkup_add(checkup, "ssh key", FINDING_PROBLEM,
                    pool_printf(checkup->pool, "ssh-add %s", path),
                    "%s needs a passphrase, or does not match its .pub file", path);
    else
        checkup_add(checkup, "ssh key", FINDING_OK, NULL, "%s", path);
}
