/* For .S files, which put other files inside a program. Paths start at the .S file's folder. */
#ifdef __APPLE__
#define SYMBOL(name) _##name
    .const
#else
#define SYMBOL(name) name
    .section .note.GNU-stack, "", %progbits
    .section .rodata
#endif
    .macro embed_text symbol, file
    .globl \symbol
\symbol:
    .incbin "\file"
    .byte 0
    .endm
