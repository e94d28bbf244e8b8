/* The programs of programs/, inside the agent. */
#include "common/embed.inc"
    .irp name, shim, nccl_check, xid_watch
    .globl \name\()_image, \name\()_image_end
\name\()_image:
    .incbin "\name"
\name\()_image_end:
    .endr
    .globl bar_hook_image, bar_hook_image_end
bar_hook_image:
    .incbin "programs/sitecustomize.py"
bar_hook_image_end:
