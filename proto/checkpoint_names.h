/* What can be told from the names in a checkpoint folder. */
#pragma once

#include "proto/file_list.h"

#define TORN_SUFFIX ".torn"
#define COMMITTED_SUFFIX ".committed"

/* Logs grow all the time and are held open, so they are no part of a checkpoint. */
bool name_is_log(const char *path, bool is_folder);
bool name_is_draft(const char *path);
bool name_is_settings(const char *path); /* it describes a run, and holds none of its work */
/* The same for one file of successive saves: it leaves out digits, but not those of a shard. */
uint64_t name_shape(const char *path);
/* False if a framework's folder lacks the file that the framework writes last. */
bool names_look_finished(const struct file_list *files);
/* What a script is likely to resume from, relative to the folder. "" for the folder itself. */
char *names_newest_entry(struct pool *pool, const struct file_list *files);
