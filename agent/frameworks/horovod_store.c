#include "agent/frameworks/horovod_store.h"

#include <llhttp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/net.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/units.h"

#define REQUEST_LIMIT MIB
#define STORE_LIMIT (64 * MIB)
#define REQUEST_MS SECONDS(5)

struct entry {
    const char *path; /* /SCOPE/KEY; NULL once it is cleared */
    const char *value;
    size_t size;
    bool says_done; /* the key is a rank that needs the scope no more */
};

struct horovod_store {
    const Dt__JobSpec *job;
    const struct placement *place;
    int listener;
    pthread_t thread;
    struct wakeup closed;
    struct pool pool;
    struct entry *entries;
    size_t count;
};

struct request {
    struct buf path, body;
    llhttp_method_t method;
    bool is_whole;
};

static int gather(struct buf *part, const char *data, size_t size)
{
    buf_add(part, data, size);
    return part->len > REQUEST_LIMIT ? -1 : 0;
}

static int on_url(llhttp_t *parser, const char *data, size_t size)
{
    return gather(&((struct request *)parser->data)->path, data, size);
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    return gather(&((struct request *)parser->data)->body, data, size);
}

static int on_end(llhttp_t *parser)
{
    struct request *request = parser->data;
    request->method = llhttp_get_method(parser);
    request->is_whole = true;
    return HPE_PAUSED;
}

static void read_request(int fd, struct request *request, int64_t deadline)
{
    static const llhttp_settings_t settings = {
        .on_url = on_url, .on_body = on_body, .on_message_complete = on_end};
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, &settings);
    parser.data = request;
    char chunk[16 * KIB];
    while (clock_left(deadline) && io_wait(fd, POLLIN, deadline) == 0) {
        ssize_t got = read(fd, chunk, sizeof chunk);
        if (got <= 0 || llhttp_execute(&parser, chunk, (size_t)got) != HPE_OK)
            return;
    }
}

static struct entry *find(const struct horovod_store *store, const char *path, bool says_done)
{
    for (size_t i = store->count; i-- > 0;)
        if (store->entries[i].path && store->entries[i].says_done == says_done &&
            text_equal(store->entries[i].path, path))
            return &store->entries[i];
    return NULL;
}

/* The ranks that use it: those of one node, those with one local rank, or all. */
static size_t size_of_scope(const struct horovod_store *store, const char *scope)
{
    const char *node = text_after(scope, "/local_node-"),
               *local_rank = text_after(scope, "/cross_");
    size_t size = 0;
    for (size_t i = 0; i < store->job->n_members; i++) {
        uint32_t workers = store->place->colleagues[i]->workers;
        if (node)
            size += strtoul(node, NULL, 10) == i ? workers : 0;
        else
            size += local_rank ? strtoul(local_rank, NULL, 10) < workers : workers;
    }
    return size;
}

/* Horovod may meet again under the same names, after hvd.shutdown(). */
static void clear_if_done(struct horovod_store *store, const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *scope = pool_copy(&pool, path, (size_t)(strrchr(path, '/') + 1 - path));
    size_t done = 0;
    for (size_t i = 0; i < store->count; i++)
        done += store->entries[i].path && store->entries[i].says_done &&
                text_after(store->entries[i].path, scope);
    for (size_t i = 0; i < store->count && done >= size_of_scope(store, scope); i++)
        if (store->entries[i].path && text_after(store->entries[i].path, scope))
            store->entries[i].path = NULL;
}

static int answer(struct horovod_store *store, struct request *request, struct buf *body)
{
    const char *path = buf_text(&request->path);
    bool says_done = request->method == HTTP_DELETE;
    if (*path != '/' || strrchr(path, '/') == path ||
        (request->method != HTTP_GET && request->method != HTTP_PUT && !says_done))
        return HTTP_STATUS_BAD_REQUEST;
    const struct entry *known = find(store, path, says_done);
    if (request->method == HTTP_GET) {
        if (known)
            buf_add(body, known->value, known->size);
        return known ? HTTP_STATUS_OK : HTTP_STATUS_NOT_FOUND;
    }
    if (store->pool.total > STORE_LIMIT)
        return HTTP_STATUS_INSUFFICIENT_STORAGE;
    struct entry entry = {pool_string(&store->pool, path),
                          pool_copy(&store->pool, buf_text(&request->body), request->body.len),
                          request->body.len, says_done};
    if (!says_done || !known)
        POOL_APPEND(&store->pool, store->entries, store->count, entry);
    if (says_done)
        clear_if_done(store, path);
    return HTTP_STATUS_OK;
}

static void serve_one(struct horovod_store *store, int fd)
{
    struct request request = {0};
    AUTO(buf_free) struct buf body = {0}, reply = {0};
    int64_t deadline = clock_after(REQUEST_MS);
    read_request(fd, &request, deadline);
    int status = request.is_whole ? answer(store, &request, &body) : HTTP_STATUS_BAD_REQUEST;
    buf_printf(&reply, "HTTP/1.1 %d %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", status,
               llhttp_status_name((llhttp_status_t)status), body.len);
    buf_add(&reply, buf_text(&body), body.len);
    io_write_all(fd, reply.data, reply.len, deadline);
    buf_free(&request.path);
    buf_free(&request.body);
}

/* One at a time: each request is tiny, and comes on a connection of its own. */
static void *serve(void *argument)
{
    struct horovod_store *store = argument;
    struct pollfd either[] = {{store->closed.read_fd, POLLIN, 0}, {store->listener, POLLIN, 0}};
    while (poll(either, 2, -1) < 0 || !either[0].revents) {
        AUTO(io_close) int fd = net_accept(store->listener, 0);
        if (fd >= 0)
            serve_one(store, fd);
    }
    return NULL;
}

struct horovod_store *horovod_store_open(const Dt__JobSpec *job, const struct placement *place,
                                         struct dt_err *err)
{
    int listener = net_listen(place->master_address, (int)place->master_port, err);
    if (listener < 0)
        return NULL;
    struct horovod_store *store = xcalloc(1, sizeof *store);
    *store = (struct horovod_store){job, place, .listener = listener};
    wakeup_init(&store->closed);
    store->thread = thread_start(serve, store);
    return store;
}

int horovod_store_listener(const struct horovod_store *store)
{
    return store->listener;
}

void horovod_store_close(struct horovod_store **store)
{
    if (!*store)
        return;
    wakeup_raise(&(*store)->closed);
    pthread_join((*store)->thread, NULL);
    wakeup_destroy(&(*store)->closed);
    io_close(&(*store)->listener);
    pool_free(&(*store)->pool);
    free(*store);
    *store = NULL;
}
