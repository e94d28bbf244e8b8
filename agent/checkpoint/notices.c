#include "agent/checkpoint/notices.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"

#define EVENTS                                                                                     \
    (IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR |       \
     IN_EXCL_UNLINK)
#define READ_BYTES (64 * KIB)

enum {
    MOST_READS = 64,     /* a script may write faster than we read */
    MOST_WATCHES = 16384 /* they come out of a limit that the script shares */
};

struct watch {
    struct pool pool;
    struct tree_folder folder;
};

struct notifier {
    int fd;
    struct watch *watches; /* by their descriptors, which count up */
    size_t room, count;
    bool is_blind;
};

struct notifier *notifier_new(void)
{
    struct notifier *notifier = xcalloc(1, sizeof *notifier);
    notifier->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    notifier->is_blind = notifier->fd < 0;
    return notifier;
}

/* Closing one takes the kernel tens of milliseconds, which an attempt should not wait for. */
static void *close_slowly(void *argument)
{
    io_close(argument);
    free(argument);
    return NULL;
}

void notifier_free(struct notifier *notifier)
{
    int *fd = xcalloc(1, sizeof *fd);
    *fd = notifier->fd;
    if (!thread_try_detached(close_slowly, fd))
        close_slowly(fd);
    for (size_t i = 0; i < notifier->room; i++)
        pool_free(&notifier->watches[i].pool);
    free(notifier->watches);
    free(notifier);
}

static struct tree_folder copy_folder(struct pool *pool, const struct tree_folder *folder)
{
    return (struct tree_folder){pool_string(pool, folder->path), pool_string(pool, folder->real),
                                pool_string(pool, folder->top), folder->is_elsewhere};
}

static void forget(struct notifier *notifier, struct watch *watch)
{
    notifier->count -= watch->folder.path != NULL;
    pool_free(&watch->pool);
    watch->folder.path = NULL;
}

void notifier_watch(struct notifier *notifier, const struct tree_folder *folder)
{
    bool has_room = notifier->fd >= 0 && notifier->count < MOST_WATCHES;
    int number = has_room ? inotify_add_watch(notifier->fd, folder->real, EVENTS) : -1;
    if (number < 0) {
        notifier->is_blind |= !has_room || errno != ENOENT;
        return;
    }
    if ((size_t)number >= notifier->room) {
        size_t room = 2 * (size_t)number + 1;
        notifier->watches = xrealloc(notifier->watches, room * sizeof(struct watch));
        memset(notifier->watches + notifier->room, 0,
               (room - notifier->room) * sizeof(struct watch));
        notifier->room = room;
    }
    struct watch *watch = &notifier->watches[number];
    forget(notifier, watch);
    watch->folder = copy_folder(&watch->pool, folder);
    notifier->count++;
}

bool notifier_is_blind(const struct notifier *notifier)
{
    return notifier->is_blind;
}

static enum notice_kind kind_of(uint32_t mask)
{
    if (mask & IN_MOVE)
        return mask & IN_MOVED_TO ? NOTICE_MOVED_IN : NOTICE_MOVED_OUT;
    if (mask & IN_CLOSE_WRITE)
        return NOTICE_CLOSED;
    return mask & (IN_MODIFY | IN_CREATE) && !(mask & IN_ISDIR) ? NOTICE_WRITING : NOTICE_TOUCHED;
}

struct reading {
    struct pool *pool;
    struct notices notices;
    uint32_t cookie; /* of the latest move */
    const char *moved_from;
};

static void take_event(struct notifier *notifier, const struct inotify_event *event,
                       struct reading *reading)
{
    struct notices *notices = &reading->notices;
    notices->some_are_lost |= (event->mask & IN_Q_OVERFLOW) != 0;
    bool is_known = event->wd >= 0 && (size_t)event->wd < notifier->room;
    struct watch *watch = is_known ? &notifier->watches[event->wd] : NULL;
    if (watch && event->mask & IN_IGNORED)
        forget(notifier, watch);
    bool is_only_a_folders_time = event->mask & IN_ISDIR && event->mask & IN_ATTRIB;
    if (!watch || !watch->folder.path || !event->len || is_only_a_folders_time)
        return;
    struct notice notice = {copy_folder(reading->pool, &watch->folder),
                            pool_string(reading->pool, event->name),
                            path_join(reading->pool, watch->folder.path, event->name),
                            kind_of(event->mask), .is_folder = event->mask & IN_ISDIR};
    if (notice.kind == NOTICE_MOVED_OUT) {
        reading->cookie = event->cookie;
        reading->moved_from = notice.path;
    }
    if (notice.kind == NOTICE_MOVED_IN && event->cookie == reading->cookie)
        notice.moved_from = reading->moved_from;
    POOL_APPEND(reading->pool, notices->items, notices->count, notice);
}

struct notices notifier_read(struct notifier *notifier, struct pool *pool)
{
    struct reading reading = {.pool = pool};
    alignas(struct inotify_event) char events[READ_BYTES];
    for (int reads = 0; notifier->fd >= 0 && reads < MOST_READS; reads++) {
        ssize_t got = read(notifier->fd, events, sizeof events);
        if (got <= 0)
            break;
        for (const char *at = events; at < events + got;) {
            const struct inotify_event *event = (const void *)at;
            take_event(notifier, event, &reading);
            at += sizeof *event + event->len;
        }
    }
    return reading.notices;
}

static bool only_appends(struct pool *pool, const char *process, const char *descriptor)
{
    AUTO(buf_free) struct buf info = {0};
    if (file_read(pool_printf(pool, "/proc/%s/fdinfo/%s", process, descriptor), 64 * KIB, &info,
                  &(struct dt_err){0}) < 0)
        return false; /* it has been closed since */
    const char *flags = strstr(buf_text(&info), "flags:");
    return flags && strtol(flags + strlen("flags:"), NULL, 8) & O_APPEND;
}

static void add_open_files(struct pool *pool, const char *process, struct file_list *open)
{
    DIR *descriptors = opendir(pool_printf(pool, "/proc/%s/fd", process));
    for (struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        char target[2 * FILE_PATH_LIMIT];
        struct stat link; /* whose mode says how the file was opened */
        ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1);
        if (length <= 0 || *target != '/')
            continue;
        target[length] = '\0';
        if (text_after(target, "/dev/") ||
            fstatat(dirfd(descriptors), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0 ||
            !(link.st_mode & S_IWUSR))
            continue;
        Dt__File *file = NEW_MESSAGE(pool, file);
        file->path = pool_string(pool, target);
        if (only_appends(pool, process, entry->d_name))
            file->use = DT__FILE_USE__USE_APPENDED;
        file_list_add(pool, open, file);
    }
    if (descriptors)
        closedir(descriptors);
}

struct file_list notices_open_files(struct pool *pool)
{
    struct file_list open = {0};
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));)
        if (isdigit((unsigned char)entry->d_name[0]))
            add_open_files(pool, entry->d_name, &open);
    if (processes)
        closedir(processes);
    file_list_sort(&open);
    return open;
}
