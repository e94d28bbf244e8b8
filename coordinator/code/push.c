#include "coordinator/code/push.h"

#include <sodium.h>

#include "common/clock.h"
#include "common/units.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_send.h"

struct push {
    const struct bundle *bundle;
    struct progress progress;
};

/* A node may ask only for what is in the bundle, and never says where to read it from. Every
 * node's list points into the bundle, so that many nodes cost little more than one. */
static int take_request(struct pool *pool, const struct bundle *bundle, const Dt__File *request,
                        struct file_list *wanted, struct dt_err *err)
{
    Dt__File *offered = file_list_find(&bundle->files, request->path);
    if (!offered || offered->kind != DT__FILE_KIND__FILE_REGULAR ||
        request->hash.len > crypto_generichash_BYTES_MAX || wanted->count == bundle->files.count)
        return dt_fail(err, DT_EPROTO, NULL, "it asked for %.200s, which is not part of the code",
                       request->path);
    if (request->hash.len) {
        offered = pool_copy(pool, offered, sizeof *offered);
        offered->hash.len = request->hash.len;
        offered->hash.data = pool_copy(pool, request->hash.data, request->hash.len);
    }
    file_list_add(pool, wanted, offered);
    return 0;
}

static int receive_requests(const struct node *node, struct rpc_call *call, struct pool *pool,
                            const struct bundle *bundle, struct file_list *wanted,
                            struct dt_err *err)
{
    for (bool last = false; !last;) {
        AUTO(pool_free) struct pool scratch = {0};
        const Dt__Transfer *page = file_list_receive_page(call, &scratch, wanted->count, err);
        if (!page)
            return -1;
        for (size_t i = 0; i < page->n_files; i++)
            if (take_request(pool, bundle, page->files[i], wanted, err) < 0)
                return -1;
        last = page->last;
        for (size_t i = 0; last && page->summary && i < page->summary->n_left_out; i++)
            say_warning("node %u had changed a file of the code, and keeps its version as %s",
                        node->machine.index, page->summary->left_out[i]);
    }
    file_list_sort(wanted);
    return 0;
}

static int push_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct push *push = context;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    struct file_list wanted = {0};
    if (rpc_begin(&call, link, "PushCode", NULL, NEVER, err) < 0 ||
        file_list_send(&call, &push->bundle->files, NULL, err) < 0 ||
        receive_requests(node, &call, &pool, push->bundle, &wanted, err) < 0)
        return -1;
    progress_expect(&push->progress, file_list_bytes(&wanted));
    struct transfer_meter meter = {progress_advance, &push->progress};
    if (file_send_all(&call, push->bundle->folder_fd, &wanted, meter, err) < 0)
        return -1;
    return rpc_finish(&call, err);
}

static int push_to_node(struct node *node, void *context, struct dt_err *err)
{
    return node_try(node, push_once, context, err) < 0 ? dt_wrap(err, "copying the code") : 0;
}

int push_code_quietly(struct node *node, const struct bundle *bundle, struct dt_err *err)
{
    struct push push = {.bundle = bundle};
    progress_begin(&push.progress, "copying the code");
    int result = push_to_node(node, &push, err);
    progress_end(&push.progress);
    return result;
}

int push_code(struct nodes nodes, const struct bundle *bundle, struct dt_err *err)
{
    struct push push = {.bundle = bundle};
    progress_begin(&push.progress, "copying the code");
    nodes_each(nodes, push_to_node, &push);
    progress_end(&push.progress);
    if (nodes_report(nodes, err) < 0)
        return -1;
    say("copied the code; sent %s in all", format_size(push.progress.done).text);
    return 0;
}
