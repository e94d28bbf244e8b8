# Lists the names of the functions, then the shell's unexported variables, then the functions.
() {
    emulate -L zsh -o extended_glob
    local -a _dtrain_names=(${(k)functions[(R)^*builtin autoload -X*]})
    _dtrain_names=(${_dtrain_names:#(exec|zshexit)})
    (( $#_dtrain_names )) || return 0
    print -r -- $_dtrain_names
    typeset -p -- ${(k)parameters[(R)^*(special|export|readonly|hide|local|undefined)*]}
    functions -- $_dtrain_names
} | "$DTRAIN_LOGIN_AGENT" tell-login "$DTRAIN_LOGIN_FOLDER/told"
