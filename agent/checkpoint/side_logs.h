/* Telling a log in the checkpoint folder by what is done to it, where its name does not say. It
 * would otherwise keep the folder from ever being quiet. */
#pragma once

#include "proto/file_list.h"

enum {
    SIDE_LOG_LIMIT = 64
};

struct side_logs {
    struct side_log {
        char path[256];
        uint64_t size;
        uint64_t tail; /* a hash of the bytes before `size` */
        int appends;
    } seen[SIDE_LOG_LIMIT];
    size_t count;
};

bool side_logs_contain(const struct side_logs *logs, const char *path);
/* It is a log once lines of text have been added to it several times. */
void side_logs_note_change(struct side_logs *logs, const char *folder, const Dt__File *file);
/* Or if it holds whole lines, and has been left open. Returns whether it is one. */
bool side_logs_note_open(struct side_logs *logs, const char *folder, const Dt__File *file);
