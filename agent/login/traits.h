/* What a process hands down to the programs that it starts, besides its environment. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

struct traits {
    struct rlimit limits[RLIMIT_NLIMITS];
    mode_t umask;
};

/* Call before any thread starts: the umask cannot be read without changing it for a moment. */
struct traits traits_own(void);
/* Safe after fork(). A hard limit that cannot be raised is kept, and the soft one goes up to it. */
void traits_adopt(const struct traits *traits);
