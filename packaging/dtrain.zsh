#compdef dtrain
# Completion for zsh. It reads dtrain's own --help, so it knows every command and flag.

local -a choices
if (( ${words[(i)--]} < CURRENT )); then
    _files
elif (( CURRENT == 2 )); then
    choices=(${(f)"$(${~words[1]} --help | sed -n '/^example/q; s/^  \([a-z]*\)  */\1:/p')"})
    _describe command choices
elif [[ $PREFIX == -* ]]; then
    choices=(${(f)"$(${~words[1]} help $words[2] 2>/dev/null |
        sed -n 's/^  \(-., \)\{0,1\}\(--[a-z0-9_-]*\)\( [^ ][^ ]*\)\{0,1\} */\2:/p')"})
    _describe flag choices
else # the values that the flag before lists, as in "--mesh auto|on|off"
    choices=(${(s:|:)"$(${~words[1]} help $words[2] 2>/dev/null |
        awk -v flag=$words[CURRENT-1] '$1 == flag && $2 ~ /^[a-z]+(\|[a-z]+)+$/ { print $2 }')"})
    compadd -a choices || _files
fi
