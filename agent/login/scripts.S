/* The scripts that shells are given, as C strings. */
    .section .note.GNU-stack, "", %progbits
    .section .rodata

    .macro script name, file
    .globl \name
\name:
    .incbin "agent/login/scripts/\file"
    .byte 0
    .endm

    script login_tell_bash, tell.bash
    script login_tell_zsh, tell.zsh
    script login_tell_fish, tell.fish
    script login_tell_plain, tell.sh
    script login_watch_bash, watch.bash
    script login_watch_zsh, watch.zsh
    script login_bridge_bash, bridge.bash
