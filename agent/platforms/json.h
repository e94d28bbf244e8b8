#pragma once

#include <jansson.h>

#include "common/base.h"

#define PLATFORM_JSON_LIMIT MIB

static inline void json_release(json_t **json)
{
    json_decref(*json);
}
