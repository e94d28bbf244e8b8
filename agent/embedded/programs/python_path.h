/* What the agent tells python_path.c. */
#pragma once

#define PYTHON_HOOKS_VARIABLE "DTRAIN_PYTHON_HOOKS" /* the folder of sitecustomize.py */
