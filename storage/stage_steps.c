#include "storage/stage_steps.h"

#include <unistd.h>

#include "common/clock.h"

#define DATA_BYTES (256 * KIB)
#define LIST_BYTES MIB

enum {
    RANGES_IN_A_STEP = 20000,
    RANGE_LIMIT = 4 * FILE_COUNT_LIMIT
};

int steps_send_list(struct rpc_call *call, const Dt__StageStep *whole, struct dt_err *err)
{
    Dt__DataSet set = whole->set ? *whole->set : (Dt__DataSet)DT__DATA_SET__INIT;
    Dt__StageStep step = DT__STAGE_STEP__INIT;
    for (size_t at = 0; whole->set && at < whole->set->n_objects; at += set.n_objects) {
        set.objects = whole->set->objects + at;
        set.n_objects = 0;
        for (size_t bytes = 0; bytes < LIST_BYTES && at + set.n_objects < whole->set->n_objects;)
            bytes += protobuf_c_message_get_packed_size(&set.objects[set.n_objects++]->base);
        step.set = &set;
        if (rpc_send(call, &step, err) < 0)
            return -1;
    }
    step.set = NULL;
    for (size_t at = 0; at < whole->n_ranges; at += step.n_ranges) {
        step.ranges = whole->ranges + at;
        step.n_ranges = MIN(whole->n_ranges - at, RANGES_IN_A_STEP);
        if (rpc_send(call, &step, err) < 0)
            return -1;
    }
    step = *whole;
    step.set = whole->set ? &set : NULL;
    step.n_ranges = set.n_objects = 0;
    step.last = true;
    return rpc_send(call, &step, err);
}

Dt__StageStep *steps_receive_list(struct rpc_call *call, struct pool *pool,
                                  void (*progress)(void *context, const Dt__StageStep *step),
                                  void *context, struct dt_err *err)
{
    Dt__DataSet all = DT__DATA_SET__INIT;
    struct ranges ranges = {0};
    while (all.n_objects <= FILE_COUNT_LIMIT && ranges.count <= RANGE_LIMIT &&
           pool->total < 4 * GIB) {
        AUTO(pool_free) struct pool scratch = {0};
        Dt__StageStep *step = rpc_expect(call, &scratch, err);
        if (!step)
            return NULL;
        if (progress)
            progress(context, step);
        if (!step->set && !step->n_ranges && !step->last)
            continue;
        step = message_copy(pool, step);
        for (size_t i = 0; step->set && i < step->set->n_objects; i++)
            POOL_APPEND(pool, all.objects, all.n_objects, step->set->objects[i]);
        for (size_t i = 0; i < step->n_ranges; i++)
            POOL_APPEND(pool, ranges.items, ranges.count, step->ranges[i]);
        if (!step->last)
            continue;
        step->ranges = ranges.items;
        step->n_ranges = ranges.count;
        if (step->set) {
            step->set->objects = all.objects;
            step->set->n_objects = all.n_objects;
        }
        return step;
    }
    dt_err_set(err, DT_ELIMIT, NULL, "the list of data is too long");
    return NULL;
}

struct giving {
    struct rpc_call *call;
    struct transfer_meter meter;
};

static int send_data(void *context, const char *data, size_t size, struct dt_err *err)
{
    const struct giving *giving = context;
    Dt__StageStep step = DT__STAGE_STEP__INIT;
    step.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    if (rpc_send(giving->call, &step, err) < 0)
        return -1;
    meter_add(giving->meter, size);
    return 0;
}

int steps_give(struct rpc_call *call, const struct supply *supply, struct ranges ranges,
               struct dt_err *err)
{
    struct giving giving = {call, supply->meter};
    for (size_t i = 0; i < ranges.count; i++) {
        const Dt__Range *range = ranges.items[i];
        const Dt__Object *object =
            range->object < supply->set->n_objects ? supply->set->objects[range->object] : NULL;
        if (!object || range->offset > object->size ||
            (!object->has_no_size && range->length > object->size - range->offset) ||
            (i && (range->object == ranges.items[i - 1]->object
                       ? range->offset <= ranges.items[i - 1]->offset
                       : range->object < ranges.items[i - 1]->object)))
            return dt_fail(err, DT_EPROTO, NULL, "it asked for something that is not in the data");
        int lacks = supply->read(supply->context, object, range,
                                 (struct byte_sink){send_data, &giving}, err);
        Dt__StageStep end = DT__STAGE_STEP__INIT;
        end.last = true;
        end.skips = lacks;
        if (lacks < 0 || rpc_send(call, &end, err) < 0)
            return -1;
    }
    return 0;
}

int supply_from_file(int fd, const Dt__Range *range, struct byte_sink to, struct dt_err *err)
{
    AUTO(buf_free) struct buf room = {0};
    for (uint64_t done = 0; done < range->length;) {
        size_t size = MIN(DATA_BYTES, range->length - done);
        ssize_t got = pread(fd, buf_reserve(&room, size), size, (off_t)(range->offset + done));
        if (got <= 0)
            return got < 0 || range->length != UINT64_MAX;
        if (to.write(to.context, room.data, (size_t)got, err) < 0)
            return -1;
        done += (uint64_t)got;
    }
    return 0;
}

/* Returns 1 if the range has come whole. */
static int take_range(struct rpc_call *call, struct piece *piece, struct dt_err *err)
{
    for (uint64_t length = piece->range->length;;) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__StageStep *step = rpc_expect(call, &pool, err);
        if (!step)
            return -1;
        if (step->last)
            return !step->skips && (piece->written == length || length == UINT64_MAX);
        if (step->data.len > length - piece->written)
            return dt_fail(err, DT_EPROTO, NULL, "more was sent than was asked for");
        if (piece_write(piece, (char *)step->data.data, step->data.len, err) < 0)
            return -1;
    }
}

int steps_take(struct rpc_call *call, struct staging *staging, const Dt__DataSet *set,
               struct ranges ranges, struct dt_err *problem, struct dt_err *err)
{
    for (size_t i = 0; i < ranges.count; i++) {
        AUTO(piece_close) struct piece piece = {0};
        int is_whole = piece_begin(&piece, staging, ranges.items[i], err) < 0
                           ? -1
                           : take_range(call, &piece, err);
        if (is_whole < 0)
            return -1;
        if (is_whole && piece_finish(&piece, true, problem) < 0)
            dt_err_prefix(problem, "%.200s", set->objects[ranges.items[i]->object]->path);
    }
    return 0;
}
