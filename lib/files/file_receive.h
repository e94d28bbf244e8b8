/* The receiving half of a transfer. A file appears under its name only when it is whole. */
#pragma once

#include "lib/files/file_send.h"

#define PARTIAL_FILE_PREFIX ".dtrain-partial-"

struct file_sink {
    int root_fd;
    const char *prefix; /* a folder below the root, made when first needed; or "" */
    /* The sender is a node: no link is followed, and none that leads outside is made. */
    bool untrusted;
    bool durable; /* files reach the disk before they count as received */
    struct transfer_meter meter;

    struct pool *pool;
    size_t written;       /* files whose contents arrived */
    struct strings notes; /* about files that are missing or may be torn */
};

bool file_link_stays_inside(const Dt__File *link);
/* Makes a folder or a link, for which a list entry is all that is needed. */
int file_sink_make(struct file_sink *sink, const Dt__File *file, struct dt_err *err);
/* Receives what file_send_all() sends for the same list. Names come from `wanted` alone. */
int file_receive_all(struct rpc_call *call, struct file_sink *sink, const struct file_list *wanted,
                     struct dt_err *err);
