/* What the pods run, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(kubernetes_keeper_script), keeper.py
    embed_text SYMBOL(kubernetes_pod_script), pod.py
