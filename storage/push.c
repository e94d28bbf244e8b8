#include "storage/push.h"

#include <fcntl.h>

#include "common/io.h"
#include "common/text.h"
#include "storage/data_set.h"
#include "storage/download.h"

enum {
    CONNECTIONS = 8
};

struct pushing {
    struct store *store;
    struct push *push;
    Dt__DataSet there;
};

static int push_one(void *context, struct web *web, size_t index, struct dt_err *err)
{
    struct pushing *pushing = context;
    struct push *push = pushing->push;
    const Dt__Object *file = push->files->objects[index];
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int fd = open(file->origin, O_RDONLY | O_CLOEXEC);
    const char *key = push->names_the_object ? pushing->store->prefix
                                             : store_key(&pool, pushing->store, file->path);
    const Dt__Object *present =
        data_set_find(&pushing->there, push->names_the_object ? path_base(key) : file->path);
    if (fd < 0)
        return dt_fail_errno(err, "cannot read %s", file->origin);
    int was_there =
        store_upload(pushing->store, web, key, (struct slice){fd, 0, file->size},
                     present && text_equal(present->key, key) ? present : NULL, push->meter, err);
    if (was_there > 0)
        meter_add(push->meter, file->size);
    push->sent_bytes += was_there ? 0 : file->size;
    return was_there < 0 ? dt_wrap(err, "%s", file->path) : 0;
}

int store_push(struct store *store, struct push *push, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct pushing pushing = {store, push, DT__DATA_SET__INIT};
    pushing.there.source = (char *)store->address;
    /* Credentials that may only write will do. */
    if (data_set_list(&pool, store, &pushing.there, &(struct strings){0}, err) < 0 &&
        dt_err_is_transient(err))
        return -1;
    if (web_each(push->files->n_objects, CONNECTIONS, (struct cancellation){0}, push_one, &pushing,
                 err) < 0)
        return dt_wrap(err, "%s", store->address);
    return 0;
}
