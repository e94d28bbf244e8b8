/* What the kernel tells of files: which have changed, and which are open for writing. It misses
 * what other machines write to a shared folder, so it only spares most walks. For one thread. */
#pragma once

#include "agent/workspace/tree.h"

enum notice_kind {
    NOTICE_TOUCHED, /* it does not say whether the file is open */
    NOTICE_WRITING,
    NOTICE_CLOSED,
    NOTICE_MOVED_IN,
    NOTICE_MOVED_OUT
};

struct notice {
    struct tree_folder folder;
    const char *name, *path;
    enum notice_kind kind;
    const char *moved_from; /* or NULL */
    bool is_folder;
};

struct notices {
    struct notice *items; /* in order; one may repeat an earlier one's file */
    size_t count;
    bool some_are_lost;
};

struct notifier;

struct notifier *notifier_new(void);
void notifier_free(struct notifier *notifier);
void notifier_watch(struct notifier *notifier, const struct tree_folder *folder);
/* True if the kernel has refused to watch some folder. */
bool notifier_is_blind(const struct notifier *notifier);
struct notices notifier_read(struct notifier *notifier, struct pool *pool);

/* The real paths that any process has open for writing, sorted. Those that it only appends to have
 * USE_APPENDED. */
struct file_list notices_open_files(struct pool *pool);
