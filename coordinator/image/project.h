/* A new project for a framework, from docker/templates. */
#pragma once

#include "common/err.h"

enum project_style {
    FOR_DTRAIN,
    FOR_OPCTL
};

/* In the current folder. A file that is there already is kept. */
int project_write(const char *framework, enum project_style style, struct dt_err *err);
