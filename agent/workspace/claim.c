#include "agent/workspace/claim.h"

#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/host/presence.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "proto/enrolment.h"

#define OWN_FOLDER ".dtrain" /* in which no result is looked for */
#define CLAIM_FILE OWN_FOLDER "/node"
#define OWNER_FILE OWN_FOLDER "/saves-of"
#define RECORD_FILE "workspace"

enum {
    NAMESAKE_LIMIT = 100
};

char *claim_cluster(struct pool *pool, const char *state_folder)
{
    char *host = pool_string(pool, path_base(state_folder)), *cluster = text_split(&host, '@');
    return host && strchr(host, ':') ? cluster : NULL;
}

static char *read_text(struct pool *pool, const char *folder, const char *name)
{
    AUTO(buf_free) struct buf text = {0};
    file_read(path_join(pool, folder, name), 64 * KIB, &text, &(struct dt_err){0});
    return pool_string(pool, buf_text(&text));
}

static const char *host_name(struct pool *pool)
{
    struct utsname system = {0};
    uname(&system);
    return pool_string(pool, system.nodename);
}

/* The same cluster on the same host, whose address has changed. */
static bool is_earlier_self(struct pool *pool, const char *holder, const char *holders_host,
                            const char *state_folder)
{
    const char *cluster = claim_cluster(pool, holder);
    return cluster && holders_host && text_equal(holders_host, host_name(pool)) &&
           text_equal(cluster, claim_cluster(pool, state_folder)) &&
           text_equal(path_parent(pool, holder), path_parent(pool, state_folder)) &&
           !presence_is_claimed(holder);
}

/* The claim has two lines: the node's state folder, and its host's name. Of nodes that come at once
 * only one can create it, on NFS too. */
static bool take(struct pool *pool, const char *folder, const char *state_folder)
{
    struct dt_err ignored;
    const char *path = path_join(pool, folder, CLAIM_FILE);
    const char *claim = pool_printf(pool, "%s\n%s\n", state_folder, host_name(pool));
    if (folder_make(path_parent(pool, path), 0777, &ignored) < 0)
        return false;
    AUTO(io_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0) {
        if (io_write_all(fd, claim, strlen(claim), NEVER) == 0)
            return true;
        unlink(path);
        return false;
    }
    char *rest = read_text(pool, folder, CLAIM_FILE);
    const char *holder = text_split(&rest, '\n'), *holders_host = text_split(&rest, '\n');
    return text_equal(holder, state_folder) ||
           (is_earlier_self(pool, holder, holders_host, state_folder) &&
            file_replace(path, claim, strlen(claim), 0644, SURVIVES_CRASH, &ignored) == 0);
}

/* State with a record of a workspace and no path is about the usual one, which it never claimed. */
static bool has_usual_unclaimed(struct pool *pool, const char *state_folder)
{
    return file_exists(path_join(pool, state_folder, RECORD_FILE)) &&
           file_is_absent(path_join(pool, state_folder, WORKSPACE_PATH_FILE));
}

static bool another_has_usual_unclaimed(struct pool *pool, const char *state_folder)
{
    const char *nodes = path_parent(pool, state_folder);
    struct strings names = {0};
    folder_list(pool, AT_FDCWD, nodes, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++) {
        const char *other = path_join(pool, nodes, names.items[i]);
        if (claim_cluster(pool, other) && has_usual_unclaimed(pool, other))
            return true;
    }
    return false;
}

/* CLUSTER-HOST, with any port. A colon would split the PATH of a virtual environment there. */
static char *folder_name(struct pool *pool, const char *state_folder)
{
    char *name = pool_string(pool, path_base(state_folder));
    if (text_ends_with(name, ":0"))
        *strrchr(name, ':') = '\0';
    for (char *at = name; (at = strpbrk(at, "@:"));)
        *at = '-';
    return name;
}

static const char *choose(struct pool *pool, const char *usual, const char *state_folder)
{
    if (has_usual_unclaimed(pool, state_folder)) {
        take(pool, usual, state_folder);
        return usual;
    }
    const char *home = env_own_or("HOME", "/"), *name = folder_name(pool, state_folder);
    /* A /workspace is often the one large disk, so the others stay on it. */
    const char *inside = pool_printf(pool, "%s/" OWN_FOLDER "/%s", usual, name);
    const char *beside = path_join(pool, home, pool_printf(pool, "workspace-%s", name));
    bool has_been_elsewhere = file_exists(path_join(pool, inside, CLAIM_FILE)) ||
                              file_exists(path_join(pool, beside, CLAIM_FILE));
    bool is_claimed = file_exists(path_join(pool, usual, CLAIM_FILE));
    bool may_have_usual =
        is_claimed || (!has_been_elsewhere && !another_has_usual_unclaimed(pool, state_folder));
    if (may_have_usual && take(pool, usual, state_folder))
        return usual;
    if (!text_equal(usual, path_join(pool, home, "workspace")) && take(pool, inside, state_folder))
        return inside;
    for (int number = 1; number <= NAMESAKE_LIMIT; number++) {
        const char *folder = number == 1 ? beside : pool_printf(pool, "%s-%d", beside, number);
        if (take(pool, folder, state_folder))
            return folder;
    }
    return NULL;
}

const char *claim_workspace(struct pool *pool, const char *usual, const char *state_folder,
                            struct dt_err *err)
{
    const char *folder = read_text(pool, state_folder, WORKSPACE_PATH_FILE);
    if (*folder == '/') {
        take(pool, folder, state_folder); /* the claim may have been deleted with the results */
        return folder;
    }
    if (!(folder = choose(pool, usual, state_folder))) {
        dt_err_set(err, DT_EFAILED, "see that the home folder can be written, and has room",
                   "cannot make a workspace in or beside %s", usual);
        return NULL;
    }
    return file_replace(path_join(pool, state_folder, WORKSPACE_PATH_FILE), folder, strlen(folder),
                        0600, SURVIVES_POWER_LOSS, err) < 0
               ? NULL
               : folder;
}

const char *claim_owner_of_saves(struct pool *pool, const char *workspace)
{
    return read_text(pool, workspace, OWNER_FILE);
}

void claim_note_owner_of_saves(const char *workspace, const char *owner)
{
    AUTO(pool_free) struct pool pool = {0};
    if (file_exists(path_join(&pool, workspace, CLAIM_FILE)))
        file_replace(path_join(&pool, workspace, OWNER_FILE), owner, strlen(owner), 0600,
                     SURVIVES_CRASH, &(struct dt_err){0});
}
