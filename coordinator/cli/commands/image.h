/* What `image` and `opctl` share. */
#pragma once

#include "coordinator/cli/shared/command.h"

extern const struct option_spec image_flags[];
extern const char *const image_spellings[];

/* Both print the image's name. The first puts the agent on top of an image that lacks it. */
int build_as_asked(struct args *args, struct dt_err *err);
int publish_as_asked(struct args *args, struct dt_err *err);
