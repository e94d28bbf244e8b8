/* What runs in a pod, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(runpod_boot_script), boot.sh
    embed_text SYMBOL(runpod_release_script), release.sh
