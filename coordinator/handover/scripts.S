/* The scripts that run on a stand-in, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(supervise_script), supervise.sh
    embed_text SYMBOL(autostart_script), autostart.sh
