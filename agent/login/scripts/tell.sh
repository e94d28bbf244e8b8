# shellcheck shell=sh
"$DTRAIN_LOGIN_AGENT" tell-login "$DTRAIN_LOGIN_FOLDER/told" </dev/null
