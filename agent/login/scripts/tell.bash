# shellcheck shell=bash
# Lists the functions, after those of the shell's unexported variables that they read.
(
    set +aeux
    builtin unset -f exec
    _dtrain_functions=$(builtin declare -f)
    [[ -n $_dtrain_functions ]] || builtin exit 0
    IFS=$'\n'
    for _dtrain_name in $(builtin compgen -v); do
        case $_dtrain_name in
        _ | _dtrain_* | BASH* | COMP_* | FUNCNAME | HIST* | IFS | PIPESTATUS | PS[0-9] | PROMPT_COMMAND) continue ;;
        esac
        [[ $_dtrain_functions =~ \$(\{[#!]?)?${_dtrain_name}[^[:alnum:]_] ]] || continue
        _dtrain_line=$(builtin declare -p "$_dtrain_name")
        [[ $_dtrain_line =~ ^declare\ -[a-zA-Z]*[rx] ]] ||
            builtin printf '[[ -v %s ]] || %s\n' "$_dtrain_name" "$_dtrain_line"
    done
    builtin printf '%s\n' "$_dtrain_functions"
) | "$DTRAIN_LOGIN_AGENT" tell-login "$DTRAIN_LOGIN_FOLDER/told"
