/* The programs of programs/, inside the agent. */
#include "common/embed.inc"
    .irp name, shim, nccl_check, xid_watch, python_path
    .globl \name\()_image, \name\()_image_end
\name\()_image:
    .incbin "\name"
\name\()_image_end:
    .endr

/* Names and texts in turn, as C strings, up to an empty name. */
    .macro python_file name
    .asciz "python/\name\().py"
    .incbin "programs/python/\name\().py"
    .byte 0
    .endm
    .globl python_files
python_files:
    .irp name, __init__, agent, gloo_threads, launchers, progress_bar, step_timing
    python_file dtrain_hooks/\name
    .endr
    .irp name, __init__, agreement, codec, collectives, exchange, followers, frameworks, heap, \
        links, meeting, patches, recipe, refusals, replica, rounds, tally, waiting, weights
    python_file dtrain_hooks/low_traffic/\name
    .endr
    python_file install
    python_file sitecustomize
    .byte 0
