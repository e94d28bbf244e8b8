/* The scripts that shells are given, as C strings. */
#include "common/embed.inc"
    embed_text SYMBOL(login_tell_bash), scripts/tell.bash
    embed_text SYMBOL(login_tell_zsh), scripts/tell.zsh
    embed_text SYMBOL(login_tell_fish), scripts/tell.fish
    embed_text SYMBOL(login_tell_plain), scripts/tell.sh
    embed_text SYMBOL(login_watch_bash), scripts/watch.bash
    embed_text SYMBOL(login_watch_zsh), scripts/watch.zsh
    embed_text SYMBOL(login_bridge_bash), scripts/bridge.bash
