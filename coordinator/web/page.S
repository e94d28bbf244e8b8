/* The dashboard's files, as C strings. */
#ifdef __APPLE__
#define SYMBOL(name) _##name
    .const
#else
#define SYMBOL(name) name
    .section .note.GNU-stack, "", %progbits
    .section .rodata
#endif
    .macro carry symbol, file
    .globl \symbol
\symbol:
    .incbin "\file"
    .byte 0
    .endm
    carry SYMBOL(page_index), index.html
    carry SYMBOL(page_style), style.css
    carry SYMBOL(page_app), app.js
    carry SYMBOL(page_charts), charts.js
    carry SYMBOL(page_chart_library), chart.min.js
