#include "agent/host/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/io.h"
#include "proto/enrolment.h"

/* A record lock, unlike a pid file, names its holder and cannot outlive it. */
static int open_mark(const char *state_folder, int flags)
{
    AUTO(pool_free) struct pool pool = {0};
    return open(path_join(&pool, state_folder, "running"), O_RDWR | O_CLOEXEC | flags, 0600);
}

int presence_claim(const char *state_folder, struct dt_err *err)
{
    if (folder_make(state_folder, 0700, err) < 0)
        return -1;
    int fd = open_mark(state_folder, O_CREAT);
    if (fd >= 0 && fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        return fd;
    bool taken = fd >= 0 && (errno == EAGAIN || errno == EACCES);
    io_close(&fd);
    if (taken)
        return dt_fail(err, DT_EEXISTS, "another --state", "an agent is already running in %s",
                       state_folder);
    return dt_fail_errno(err, "cannot lock %s", state_folder);
}

static bool find_holder(const char *state_folder, struct flock *holder)
{
    AUTO(io_close) int fd = open_mark(state_folder, 0);
    *holder = (struct flock){.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_GETLK, holder) == 0 && holder->l_type != F_UNLCK;
}

pid_t presence_find(const char *state_folder)
{
    struct flock holder;
    return find_holder(state_folder, &holder) ? MAX(holder.l_pid, 0) : 0;
}

bool presence_is_claimed(const char *state_folder)
{
    return find_holder(state_folder, &(struct flock){0});
}

const char *presence_build(struct pool *pool, const char *executable)
{
    AUTO(io_close) int fd = open(executable, O_RDONLY | O_CLOEXEC);
    off_t size = lseek(fd, 0, SEEK_END);
    void *bytes = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return "";
    const char *build = build_id(pool, bytes, (size_t)size);
    munmap(bytes, (size_t)size);
    return build;
}
