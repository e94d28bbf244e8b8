#!/bin/sh
# Ends a rented machine's bill where its agent cannot: before the agent has a job, and when it has
# died or hangs. It lies in the node's state folder, is started at each boot, and is started again
# by the agent if it is killed. docs/architecture.md lists the files that the two share.
#
# The lines that are put before it set these:
: "${agent:?}" "${flags=}" "${idle_s:?}" "${keeps_work=}"
cd "${0%/*}" || exit
exec 2>/dev/null
unset SSH_CONNECTION

# Prints what changes while somebody is logged in, or while a program that they left is at work.
logins() {
    for file in $(grep -las SSH_CONNECTION= /proc/[0-9]*/environ | xargs grep -Ls DTRAIN_MARKER=); do
        stat=$(cat "${file%/*}/stat") || continue
        # shellcheck disable=SC2086 # state, parent, group, session
        set -- ${stat##*) }
        grep -qs dtrain-agent "/proc/$4/cmdline" && continue
        echo "$stat"
        grep -qs ^sshd "/proc/$2/comm" && date
    done
}

run() {
    # shellcheck disable=SC2086 # several words
    (state=$PWD && cd && timeout 60 "$agent" "$1" --state "$state" $2 >/dev/null)
}

# Until dtrain has first reached the machine, the time adds up over its starts. One that is outbid
# and comes back again and again would otherwise bill for more than the budget allows for.
quiet=$(cat quiet)
missed=0 trouble=0 calm=0 before=
while :; do
    touch tick
    sleep 5
    now=$(logins)
    [ -z "$now" ] || [ "$now" = "$before" ] || touch visited by-hand
    before=$now
    rm visited && quiet=0 || quiet=$((quiet + 5))
    { [ -e identity ] || echo "$quiet"; } >quiet

    # Times are compared because a full disk still takes those.
    # shellcheck disable=SC3013 # dash and busybox have it
    if [ pulse -nt tick ]; then
        missed=0 calm=$((calm + 1))
        [ -e spare-agent ] || cp ~/"$agent" spare-agent
        [ $calm -lt 60 ] || trouble=0
    elif [ -e identity ]; then
        # A machine that is swapping may stall an agent, and its workers would end with it.
        [ -e pulse ] && missed=$((missed + 1)) trouble=$((trouble + 1)) calm=0
        [ $missed != 18 ] || run stop
        run start "--if-known $flags" || trouble=$((trouble + 10))
        [ $trouble -ge 30 ] && [ -e armed ] && sh release stop
    fi

    if [ "$idle_s" != 0 ] && [ "$quiet" -ge "$idle_s" ] && [ ! -e job ]; then
        [ -e by-hand ] || [ -e "${keeps_work:+logged-in}" ] && how=stop || how=destroy
        rm quiet
        sh release "$how"
    fi
done
