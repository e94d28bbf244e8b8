/* The usual certificate authorities, for a system that has none. */
#include "common/embed.inc"
    embed_text SYMBOL(web_roots), roots.pem
