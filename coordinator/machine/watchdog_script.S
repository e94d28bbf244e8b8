/* The watchdog, as a C string. */
#include "common/embed.inc"
    embed_text SYMBOL(watchdog_script), watchdog.sh
