/* Shared by shelf.c and shelf_put.c. */
#pragma once

#include "storage/shelf.h"

enum {
    BLOCK_COUNT = 160,
    THE_INDEX = -1, /* in place of a block's number */
    THE_PROBE = -2  /* an object that holds nothing of worth, for trying the bucket */
};

const Dt__ShelvedContent *shelf_find(const Dt__Shelf *index, ProtobufCBinaryData hash);
int shelf_compare_contents(const void *left, const void *right);
/* Sends the request's body there. */
int shelf_write(const struct shelf *shelf, struct web *web, int block, struct web_request request,
                struct dt_err *err);
int shelf_write_index(const struct shelf *shelf, Dt__Shelf *index, struct dt_err *err);
