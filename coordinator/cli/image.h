/* What `image` and `opctl` share. */
#pragma once

#include "coordinator/cli/command.h"

extern const struct option_spec image_flags[];
extern const char *const image_spellings[];

/* Both print the image's name. */
int build_as_asked(struct args *args, struct dt_err *err);
int publish_as_asked(struct args *args, struct dt_err *err);
