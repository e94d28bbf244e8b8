# shellcheck shell=bash disable=SC1090,SC1091
# The --rcfile of a bash whose start-up files never get to the end. Tells what they had done by then.
exec() {
    [[ $# = 0 || $BASHPID != "$$" ]] || . "$DTRAIN_LOGIN_FOLDER/tell"
    builtin exec "$@"
}
trap '. "$DTRAIN_LOGIN_FOLDER/tell"' EXIT

if [[ -z $DTRAIN_LOGIN_READS_PROFILE ]]; then
    . ~/.bashrc
else
    . /etc/profile
    for _dtrain_file in ~/.bash_profile ~/.bash_login ~/.profile; do
        [[ -r $_dtrain_file ]] && break
    done
    . "$_dtrain_file"
fi
