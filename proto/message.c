#include "proto/message.h"

struct budget {
    struct pool *pool;
    size_t left;
};

static void *budget_alloc(void *context, size_t size)
{
    struct budget *budget = context;
    if (size > budget->left)
        return NULL;
    budget->left -= size;
    return pool_alloc(budget->pool, size);
}

static void budget_free(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

void *message_new(struct pool *pool, message_type *type)
{
    void *message = pool_alloc(pool, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

void message_pack(const void *message, struct buf *out)
{
    char *room = buf_reserve(out, protobuf_c_message_get_packed_size(message));
    out->len += protobuf_c_message_pack(message, (uint8_t *)room);
}

static void *unpack_within(struct budget budget, message_type *type, const void *data, size_t size)
{
    ProtobufCAllocator allocator = {budget_alloc, budget_free, &budget};
    return protobuf_c_message_unpack(type, &allocator, size, size ? data : "");
}

/* protobuf-c takes a field numbered 0 if the number is spelled with padding. It packs that without
 * the padding, and then refuses it, so such a message could not be copied or stored. */
static bool has_field_zero(const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == 0)
            return true;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        const void *member = (const char *)message + field->offset;
        bool repeats = field->label == PROTOBUF_C_LABEL_REPEATED;
        ProtobufCMessage *const *inner = repeats ? *(ProtobufCMessage * *const *)member : member;
        size_t count =
            repeats ? *(const size_t *)((const char *)message + field->quantifier_offset) : 1;
        for (size_t k = 0; k < count; k++)
            if (inner[k] && has_field_zero(inner[k]))
                return true;
    }
    return false;
}

void *message_unpack(struct pool *pool, message_type *type, const void *data, size_t size)
{
    /* Two bytes on the wire can ask for a whole struct, millions of times over. */
    void *message = unpack_within((struct budget){pool, 16 * MIB + 8 * size}, type, data, size);
    return message && !has_field_zero(message) ? message : NULL;
}

void *message_copy(struct pool *pool, const void *message)
{
    AUTO(buf_free) struct buf packed = {0};
    message_pack(message, &packed);
    message_type *type = ((const ProtobufCMessage *)message)->descriptor;
    return unpack_within((struct budget){pool, SIZE_MAX}, type, packed.data, packed.len);
}

uint32_t message_format(message_type *type)
{
    bool is_of_versions = type == &dt__manifest__descriptor ||
                          type == &dt__bucket_index__descriptor ||
                          type == &dt__stored_checkpoint_cache__descriptor;
    return is_of_versions ? 2 : 1;
}

static uint32_t *format_field(void *message)
{
    message_type *type = ((ProtobufCMessage *)message)->descriptor;
    return (uint32_t *)((char *)message + protobuf_c_message_descriptor_get_field(type, 1)->offset);
}

int message_save(const char *path, void *message, enum durability durability, struct dt_err *err)
{
    AUTO(buf_free) struct buf packed = {0};
    *format_field(message) = message_format(((ProtobufCMessage *)message)->descriptor);
    message_pack(message, &packed);
    return file_replace(path, packed.data, packed.len, 0600, durability, err);
}

void *message_load(struct pool *pool, message_type *type, const char *path, struct dt_err *err)
{
    AUTO(buf_free) struct buf packed = {0};
    if (file_read(path, GIB, &packed, err) < 0)
        return NULL;
    void *message = message_unpack(pool, type, packed.data, packed.len);
    uint32_t format = message ? *format_field(message) : 0, newest = message_format(type);
    if (format == 0)
        dt_err_set(err, DT_EPROTO, NULL, "%s is damaged", path);
    else if (format > newest)
        dt_err_set(err, DT_EUNSUPPORTED, "upgrade dtrain",
                   "%s has format %u, and this version reads up to %u", path, format, newest);
    return format == 0 || format > newest ? NULL : message;
}
