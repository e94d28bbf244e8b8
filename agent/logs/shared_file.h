/* Appending to a file that another program may truncate or append to at any moment, and taking
 * our bytes out again once it has. For one thread. */
#pragma once

#include "common/base.h"

struct shared_file {
    int fd;
    uint64_t size;                 /* of our bytes, with which the file begins */
    uint64_t stray_at, stray_size; /* a write of ours that landed after one of theirs */
    bool has_company;              /* someone else had it open at our last write */
    char *page;                    /* these three show a truncation */
    int pipe[2];
    uint64_t mark;
};

enum shared_write {
    SHARED_WRITTEN,
    SHARED_FAILED, /* nothing was added, as on a full disk */
    SHARED_TAKEN   /* the other program has written, so we must not any more */
};

/* Takes over `fd`, which reads and appends. The file must hold `size` bytes, and at least one. */
void shared_file_open(struct shared_file *file, int fd, uint64_t size);
bool shared_file_is_untouched(const struct shared_file *file);
enum shared_write shared_file_append(struct shared_file *file, const char *data, size_t size);
/* Leaves only the other program's bytes. Unless `is_last_chance`, it does nothing and returns
 * false while that is writing, as a line written during the move could be lost. */
bool shared_file_withdraw(struct shared_file *file, bool is_last_chance);
/* For a file that we do not have open. False where the file system cannot say. */
bool shared_file_has_writer(const char *path);
/* Does nothing if `fd` is negative. */
void shared_file_close(struct shared_file *file);
