/* The image of a machine that is a container. */
#pragma once

#include "common/err.h"
#include "coordinator/machine/requirements.h"

/* The one that was asked for, or else the default for that kind of GPU. */
const char *container_image_for(const struct requirements *requirements, bool is_blackwell);
/* The CUDA that it needs, from a name such as "...-cuda12.6-..." or "nvidia/cuda:12.4.1-...". 0 if
 * the name does not say. */
double container_image_cuda(const char *image);
/* Whether a host's complaint means that no other host could start it either. */
bool container_image_is_blamed(const char *message);
/* Asks its registry whether it exists, before a machine is paid to find out. The laptop has none of
 * the logins that `service` may hold, so only a plain "no such image" fails. */
int container_image_check(const char *image, const char *service, struct dt_err *err);
