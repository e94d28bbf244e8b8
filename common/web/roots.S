/* The usual certificate authorities, for a container that has none. */
    .section .note.GNU-stack, "", %progbits
    .section .rodata
    .globl web_roots, web_roots_end
web_roots:
    .incbin "roots.pem"
    .byte 0
web_roots_end:
