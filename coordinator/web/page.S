/* The dashboard's files, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(page_index), page/index.html
    embed_text SYMBOL(page_style), page/style.css
    embed_text SYMBOL(page_app), page/app.js
    embed_text SYMBOL(page_charts), page/charts.js
    embed_text SYMBOL(page_common), page/common.js
    embed_text SYMBOL(page_compare), page/compare.js
    embed_text SYMBOL(page_runs), page/runs.js
    embed_text SYMBOL(page_chart_library), chart.min.js
