# shellcheck shell=bash
# Completion for bash. It reads dtrain's own --help, so it knows every command and flag.

_dtrain() {
    local program=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} choices
    program=${program/#\~/$HOME}
    if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        return # the script's own arguments
    elif ((COMP_CWORD == 1)); then
        choices=$("$program" --help | sed -n '/^example/q; s/^  \([a-z]*\) .*/\1/p')
    elif [[ $word == -* ]]; then
        choices=$("$program" help "${COMP_WORDS[1]}" 2>/dev/null |
            sed -n 's/^  \(-., \)\{0,1\}\(--[a-z0-9_-]*\).*/\2/p')
    else # the values that the flag before lists, as in "--mesh auto|on|off"
        choices=$("$program" help "${COMP_WORDS[1]}" 2>/dev/null |
            awk -v flag="${COMP_WORDS[COMP_CWORD - 1]}" \
                '$1 == flag && $2 ~ /^[a-z]+(\|[a-z]+)+$/ { gsub(/\|/, " ", $2); print $2 }')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _dtrain dtrain
