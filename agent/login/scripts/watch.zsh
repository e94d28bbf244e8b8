# The .zshenv of a zsh whose start-up files never get to the end. Tells what they had done by then.
exec() {
    (( $# == 0 || ZSH_SUBSHELL )) || . "$DTRAIN_LOGIN_FOLDER/tell"
    builtin exec "$@"
}
zshexit() { (( ZSH_SUBSHELL )) || . "$DTRAIN_LOGIN_FOLDER/tell" }

ZDOTDIR=$DTRAIN_LOGIN_ZDOTDIR
[[ -n $ZDOTDIR ]] || unset ZDOTDIR
[[ ! -r ${ZDOTDIR:-$HOME}/.zshenv ]] || . ${ZDOTDIR:-$HOME}/.zshenv
