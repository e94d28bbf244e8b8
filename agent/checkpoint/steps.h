/* How far training has visibly got in an attempt. */
#pragma once

#include "common/base.h"

struct steps {
    uint32_t count;
    uint64_t latest;     /* 0 if the script prints only its loss */
    int64_t read_at;     /* of the latest batch of them */
    int64_t went_on_at;  /* two steps were made after this; 0 before that */
    bool are_own;        /* and not another node's, which are heard up to a second late */
    int64_t launched_ns; /* when the script's own launcher began, by the files' clock; or 0 */
    bool wrap;           /* they have started again, as with each epoch */
};
