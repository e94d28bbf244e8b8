/* Which node's file gets which name in a fetch. No I/O. */
#pragma once

#include "coordinator/results/fetch.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/ui/progress.h"
#include "lib/files/file_list.h"

/* One node's part. */
struct haul {
    struct node *node;
    struct file_list listed;
    Dt__ResultsSummary *summary;
    struct file_list firsts;  /* it is the lowest node with these names */
    struct file_list repeats; /* these go under `own_folder`, if they differ */
    const char *own_folder;
    bool apart;      /* all of its files go under `own_folder` */
    bool has_places; /* nothing of the user's is left under its files' names */
    struct strings notes;
};

struct fetch {
    struct pool *pool;
    const struct fetch_request *request;
    struct nodes nodes; /* of one job */
    struct haul *hauls;
    int root_fd;
    struct output_folder output;
    bool all_written, repeats_now;
    struct progress progress;
};

/* A named path is often fetched into the project, whose other files a node must not replace. */
int fetch_check_listed(const struct strings *asked, const struct file_list *listed,
                       struct dt_err *err);
/* Returns how many bytes there are, counting a name that several nodes have once for each. */
uint64_t fetch_divide_names(struct fetch *fetch, size_t *files);
/* Once the names are divided: the node's files, firsts before repeats, and where each would go. */
size_t haul_count(const struct haul *haul);
const Dt__File *haul_file(const struct haul *haul, size_t index, struct pool *pool,
                          const char **path);
bool fetch_brings_file(const struct fetch *fetch, const char *path);
/* A node shares the folder only if every lower member is here too, to claim its names first. */
bool fetch_goes_apart(const struct fetch *fetch, size_t position, bool several_nodes);
void fetch_sort_by_precedence(struct nodes nodes);
/* A replacement changes which node has which ranks, but not the folder that their files come to. */
void fetch_name_folders_by_rank(struct fetch *fetch);
