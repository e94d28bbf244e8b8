#include "coordinator/results/node_files.h"

#include <fcntl.h>

#include "common/clock.h"
#include "common/io.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_receive.h"

#define LISTING_MS MINUTES(10)

int node_files_fetch(struct node *node, Dt__ResultsRequest *request, const char *folder,
                     struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call listing = {0}, reading = {0};
    struct file_list listed = {0}, wanted = {0};
    struct link *link = node_link(node, err);
    if (!link ||
        rpc_begin(&listing, link, "ListResults", request, clock_after(LISTING_MS), err) < 0 ||
        file_list_receive(&listing, &pool, &listed, NULL, err) < 0 || rpc_finish(&listing, err) < 0)
        return -1;
    if (!listed.count || folder_make(folder, 0777, err) < 0)
        return listed.count ? -1 : 0;
    AUTO(io_close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_sink sink = {fd, "", .untrusted = true, .durable = true, .pool = &pool};
    file_list_sort(&listed);
    for (size_t i = 0; i < listed.count; i++) {
        Dt__File *file = listed.files[i];
        struct stat here;
        file->hash.len = 0;
        if (file->kind != DT__FILE_KIND__FILE_REGULAR && file_sink_make(&sink, file, err) < 0)
            return -1;
        if (file->kind == DT__FILE_KIND__FILE_REGULAR &&
            (fstatat(fd, file->path, &here, AT_SYMLINK_NOFOLLOW) < 0 || !file_matches(file, &here)))
            file_list_add(&pool, &wanted, file);
    }
    if (rpc_begin(&reading, link, "ReadFiles", NULL, NEVER, err) < 0 ||
        file_list_send(&reading, &wanted, NULL, err) < 0 ||
        file_receive_all(&reading, &sink, &wanted, err) < 0)
        return -1;
    for (size_t i = 0; i < sink.notes.count; i++)
        say_warning("node %u: %s", node->machine.index, sink.notes.items[i]);
    return rpc_finish(&reading, err);
}
