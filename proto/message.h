/* Protobuf messages in memory and on disk. Unpacked messages live in a pool. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/files.h"
#include "common/pool.h"
#include "dtrain.pb-c.h"

typedef const ProtobufCMessageDescriptor message_type;

/* The version that is written of a stored message. Every earlier one is read too. */
uint32_t message_format(message_type *type);

void *message_new(struct pool *pool, message_type *type) __attribute__((returns_nonnull));
void message_pack(const void *message, struct buf *out);
/* NULL if the bytes are malformed, or would take far more memory than their size explains. */
void *message_unpack(struct pool *pool, message_type *type, const void *data, size_t size);
void *message_copy(struct pool *pool, const void *message) __attribute__((returns_nonnull));

/* For the Stored* messages. Saving sets their format; loading refuses a newer one. */
int message_save(const char *path, void *message, enum durability durability, struct dt_err *err);
void *message_load(struct pool *pool, message_type *type, const char *path, struct dt_err *err);

#define NEW_MESSAGE(pool, lower_name) message_new(pool, &dt__##lower_name##__descriptor)
