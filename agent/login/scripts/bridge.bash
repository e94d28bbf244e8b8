# shellcheck shell=bash disable=SC2154 # the agent appends the shell and its definitions
# Runs a function of zsh, csh or fish in that shell, and takes on the variables and the folder that
# it leaves.
_dtrain_call() {
    local _dtrain_file _dtrain_code=0 _dtrain_entry _dtrain_kept=' ' IFS=$' \t\n'
    _dtrain_file=$(command -p mktemp) || return
    {
        printf '%s\n' "$_dtrain_definitions"
        printf '%q ' "$@"
        # shellcheck disable=SC2016 # for the other shell
        printf '\n/bin/sh -c %s %q $status\n' \''/usr/bin/env -0 >"$0"; exit "$1"'\' "$_dtrain_file.env"
    } >|"$_dtrain_file"
    (umask 077 && set -C && : >"$_dtrain_file.env") || return
    "${_dtrain_shell[@]}" "$_dtrain_file" || _dtrain_code=$?
    while IFS= read -r -d '' _dtrain_entry; do
        _dtrain_kept+="${_dtrain_entry%%=*} "
        case $_dtrain_entry in
        _=* | SHLVL=* | OLDPWD=* | SHELLOPTS=* | BASHOPTS=*) ;;
        PWD=*) [[ $PWD -ef ${_dtrain_entry#*=} ]] || builtin cd -- "${_dtrain_entry#*=}" || : ;;
        *) export "${_dtrain_entry?}" 2>/dev/null || : ;;
        esac
    done <"$_dtrain_file.env"
    if [[ -s $_dtrain_file.env ]]; then
        for _dtrain_entry in $(compgen -e); do
            [[ $_dtrain_kept == *" $_dtrain_entry "* ]] || unset -v "$_dtrain_entry" 2>/dev/null || :
        done
    fi
    command -p rm -f "$_dtrain_file" "$_dtrain_file.env"
    return "$_dtrain_code"
}

# What bash has built in stays its own.
_dtrain_offer() {
    local name
    for name; do
        enable "$name" 2>/dev/null || eval "function $name { _dtrain_call $name \"\$@\"; }"
    done
}
