#!/bin/sh
# A pod's start command, which must never end. Each start may bring a new container disk, so all
# that must last is on the volume, where ~/.dtrain leads.
#
# The lines that are put before it define print_release and start_watchdog, and set these:
: "${volume:?}" "${state:?}" "${agent:?}" "${key:?}"
SHELL=$(command -v bash || echo /bin/sh)
export HOME=/root SHELL
kept=$volume/.dtrain/home
# On the container's disk, and so out of the workspace, which a script may upload.
own=$HOME/.dtrain-pod
sshd=/usr/sbin/sshd

# Starts over without the pod's key, so that no process has it in its environment.
if [ -n "${RUNPOD_API_KEY+set}" ]; then
    (umask 077 && mkdir -p "$own" && printf %s "$RUNPOD_API_KEY" >"$own/key")
    unset RUNPOD_API_KEY
    exec sh "$0"
fi
unset DTRAIN_BOOT1 DTRAIN_WANT1 DTRAIN_OFFER1 DTRAIN_SLOT1

has() {
    command -v "$1" >/dev/null
}

has_authorities() {
    [ -s /etc/ssl/certs/ca-certificates.crt ] || [ -s /etc/pki/tls/certs/ca-bundle.crt ]
}

# The pod needs sshd to be reached, and curl with the authorities to end its own bill.
install_tools() {
    [ -x $sshd ] && has curl && has_authorities && return
    if has apt-get; then
        timeout 120 apt-get update
        DEBIAN_FRONTEND=noninteractive timeout 240 apt-get install -y --no-install-recommends \
            openssh-server curl ca-certificates
    elif has dnf; then
        timeout 300 dnf install -y openssh-server ca-certificates /usr/bin/curl
    elif has apk; then
        timeout 300 apk add openssh-server curl ca-certificates
    fi </dev/null
    [ -x $sshd ]
}

furnish() (
    umask 077
    mkdir -p "$kept" "$own" .ssh /run/sshd
    [ -L .dtrain ] || { rm -rf .dtrain && ln -s "$kept" .dtrain; }
    mkdir -p "$state"
    # Whatever a setup had installed has gone with the disk that had this file.
    [ -e "$own/booted" ] || touch "$state/setup-erased" "$own/booted"
    printf %s "$RUNPOD_POD_ID" >"$own/id"
    printf '\n%s\n%s\n' "$key" "${PUBLIC_KEY-}" >>.ssh/authorized_keys
    chown 0:0 . .ssh .ssh/authorized_keys
    chmod go-w . .ssh .ssh/authorized_keys
    export -p >"$own/environment"
    # For before a stop. The spare is for an agent whose own file has been deleted or damaged.
    echo "cd; [ ! -e $state/identity ] || $agent shelter --state $state ||
        $state/spare-agent shelter --state $state" >"$state/shelter"
    # It is left out if it could not work, which the agent reports.
    rm -f "$state/release" "$state/mark"
    [ -s "$own/key" ] && { has curl || has python3; } || exit 0
    print_release >"$state/release"
    echo "sh $HOME/$state/release mark \"\$1\"" >"$state/mark"
)

# The host key is used from a copy, as a volume may not keep a file private.
serve_ssh() {
    [ -s "$kept/host-key" ] || ssh-keygen -q -t ed25519 -N '' -f "$kept/host-key" </dev/null
    (umask 077 && cat "$kept/host-key" >"$own/host-key")
    # sshd takes '!' for a locked account. '*' matches no password either.
    [ ! -f /etc/shadow ] || sed -i 's/^root:![^:]*/root:*/' /etc/shadow
    set -- -f /dev/null -h "$own/host-key" -o PasswordAuthentication=no -o MaxStartups=100 \
        -o ChallengeResponseAuthentication=no -o PidFile=none -o 'Subsystem=sftp internal-sftp'
    $sshd -t "$@" -o "SetEnv=PATH=$PATH" && set -- "$@" -o "SetEnv=PATH=$PATH"
    $sshd -D -e "$@"
}

mkdir -p "$HOME"
cd || echo 'dtrain: there is no home folder'
# The watchdog's patience is for dtrain's first call, so it starts once that can be made.
install_tools || { sleep 5 && install_tools; } || echo 'dtrain: cannot install an SSH server'
furnish
# A change of its name may have restarted a pod that was about to stop.
if [ -e "$state/stopping" ]; then
    sh "$state/release" stop
fi
start_watchdog
trap 'sync; exit' TERM
while :; do
    { serve_ssh; sleep 2; } &
    wait $!
done
