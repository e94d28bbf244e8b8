/* What a script's saves consist of, learnt from the order in which it writes files. No I/O.
 *
 * A role is one file of a save, under whatever numbers. Roles that are written in turn form a
 * group, and a save is unfinished while only some of its group have been written. If one is
 * written again first, the others were no part of it after all, and leave the group. */
#pragma once

#include "lib/checkpoint/manifest.h"

struct file_role {
    char *path; /* the latest */
    uint64_t shape;
    uint32_t writer, group; /* the latter is 0 until one of its kind has been written again */
    uint32_t writes, writes_in_attempt;
    uint64_t size, size_before, step, order;
    int64_t at, moved_at; /* of its last write, and of its being renamed since */
    bool is_written;      /* in its group's present round */
    bool is_vouched_for;  /* its last write was vouched for, so the next is of another save */
    bool is_of_a_stream;  /* so it has a group to itself, as will others of its shape */
    bool is_optional, is_draft, is_named, was_renamed, may_be_cut, size_varies;
};

struct habits {
    struct file_role *roles;
    size_t count;
    uint32_t last_group;
    uint64_t order;
    int64_t settle_ms;
    struct deadlock {
        uint32_t group;  /* that was unfinished at the latest pause; or 0 */
        uint32_t rounds; /* in a row that paused unfinished, and then ran straight into the next */
        bool has_paused; /* in its present round */
    } deadlock;
};

/* Those of a version, which may be NULL, as far as they concern so many members. */
void habits_load(struct habits *habits, const Dt__Manifest *manifest, size_t members);
void habits_forget_writer(struct habits *habits, uint32_t writer);
void habits_store(const struct habits *habits, struct pool *pool, Dt__Manifest *manifest);
void habits_free(struct habits *habits);

struct noted_write {
    const Dt__Write *write;
    uint32_t writer;
    int64_t at;
    bool is_named;        /* it lies in a --checkpoint-dir */
    uint64_t size_before; /* in the last version, for a role that is new */
};

/* In order of time. */
void habits_note(struct habits *habits, struct noted_write noted);
/* Training went on after this time, so all that was written by then was a whole save. */
void habits_confirm(struct habits *habits, int64_t time);
/* The files have been at rest as they are now. A group that only ever rests unfinished has been
 * learnt wrongly, as a fast stream of samples can be, and is split so that it holds up no save. */
void habits_note_pause(struct habits *habits);
/* Forgets the roles of logs, and of files that have gone for good. */
void habits_tidy(struct habits *habits, const struct file_list *files,
                 const struct file_list *before);

Dt__File *role_file(const struct file_role *role, const struct file_list *files); /* or NULL */
/* A role that has yet to be written, after `*written` was; or NULL. */
const struct file_role *habits_awaited(const struct habits *habits,
                                       const struct file_role **written);
