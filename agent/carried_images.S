/* The programs of carried/, inside the agent. */
    .section .note.GNU-stack, "", %progbits
    .section .rodata
    .irp name, shim, nccl_check, xid_watch
    .globl \name\()_image, \name\()_image_end
\name\()_image:
    .incbin "\name"
\name\()_image_end:
    .endr
    .globl bar_hook_image, bar_hook_image_end
bar_hook_image:
    .incbin "agent/carried/sitecustomize.py"
bar_hook_image_end:
