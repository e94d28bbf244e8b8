#include "coordinator/code/push.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "proto/file_send.h"

struct push {
    const struct bundle *bundle;
    struct progress progress;
};

/* A node may ask only for what is in the bundle, and never says where to read it from. */
static int check_requests(const struct bundle *bundle, struct file_list *wanted, struct dt_err *err)
{
    file_list_sort(wanted);
    for (size_t i = 0; i < wanted->count; i++) {
        Dt__File *request = wanted->files[i];
        const Dt__File *offered = file_list_find(&bundle->files, request->path);
        if (!offered || offered->kind != DT__FILE_KIND__FILE_REGULAR)
            return dt_fail(err, DT_EPROTO, NULL,
                           "it asked for %.200s, which is not part of the code", request->path);
        request->origin = "";
        request->size = offered->size;
    }
    return 0;
}

static int push_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct push *push = context;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    struct file_list wanted = {0};
    Dt__ResultsSummary *kept;
    if (rpc_begin(&call, link, "PushCode", NULL, NEVER, err) < 0 ||
        file_list_send(&call, &push->bundle->files, NULL, err) < 0 ||
        file_list_receive(&call, &pool, &wanted, &kept, err) < 0 ||
        check_requests(push->bundle, &wanted, err) < 0)
        return -1;
    for (size_t i = 0; i < kept->n_left_out; i++)
        say_warning("node %u had changed a file of the code, and keeps its version as %s",
                    node->machine.index, kept->left_out[i]);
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
    size_t files = 0;
    for (size_t i = 0; i < bundle->files.count; i++)
        files += bundle->files.files[i]->kind != DT__FILE_KIND__FILE_FOLDER;
    say("code: %zu file%s, %s; sent %s in all", files, text_plural(files),
        format_size(file_list_bytes(&bundle->files)).text, format_size(push.progress.done).text);
    return 0;
}
