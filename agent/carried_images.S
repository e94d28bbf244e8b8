/* The programs of carried/, inside the agent. */
    .section .note.GNU-stack, "", %progbits
    .section .rodata
    .irp name, shim, nccl_check, xid_watch
    .globl \name\()_image, \name\()_image_end
\name\()_image:
    .incbin "\name"
\name\()_image_end:
    .endr
