/* What a file's own bytes say about it. A file that cannot be read says nothing. */
#pragma once

#include "proto/message.h"

Dt__FileFormat format_of(int fd, uint64_t size);

/* Of a file's first `size` bytes. */
struct file_ends {
    uint64_t hash; /* of the first and last few hundred; 0 if they cannot be read */
    bool is_database;
    bool is_text, ends_a_line;
};

struct file_ends format_read_ends(int fd, uint64_t size);
/* The size without an unfinished last line. Other files than text have none. */
uint64_t format_whole_lines(int fd, uint64_t size);

/* SQLite keeps part of a database beside it, under its name and one of these. */
extern const char *const database_suffixes[2];
/* The length of the database's name, if `path` could be such a part or its index; otherwise 0. */
size_t format_database_length(const char *path);
