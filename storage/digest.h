/* The checksums that sources give. */
#pragma once

#include "lib/files/file_send.h"

enum {
    MD5_BYTES = 16,
    SHA256_BYTES = 32
};

struct digest {
    uint8_t bytes[SHA256_BYTES];
    size_t size;
};

/* A part of an open file. */
struct slice {
    int fd;
    uint64_t offset, size;
};

/* Fails if the file is too short. */
int digest_slice(Dt__HashKind kind, struct slice slice, struct transfer_meter meter,
                 struct digest *digest, struct dt_err *err);
struct digest digest_md5(const void *data, size_t size);
bool digest_matches(const struct digest *digest, ProtobufCBinaryData expected);
/* Each leaves the object as it was unless the text is a checksum of that kind. */
void digest_from_hex(struct pool *pool, Dt__HashKind kind, const char *text, Dt__Object *object);
void digest_from_base64(struct pool *pool, Dt__HashKind kind, const char *text, Dt__Object *object);

/* Fits web_request.give, with a struct slice as the context. */
int slice_read(void *slice, uint64_t offset, void *data, size_t size, struct dt_err *err);
