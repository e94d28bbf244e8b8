#!/bin/sh
# The stand-in's job. Its arguments are the cluster, and then flags for `dtrain supervise`.
cluster=$1
shift
own_home=$HOME
run=home/clusters/$cluster/run

is_worth_another_try() {
    [ "$1" -eq 75 ] || [ "$1" -ge 128 ]
}

supervise() {
    # shellcheck source=/dev/null
    . keys/variables
    # The machine's own credentials and settings are not the run's.
    export HOME="$PWD/home" DTRAIN_HOME="$PWD/home" PATH="$PWD/bin:$PATH"
    until [ -e "$run/ending.json" ]; do
        dtrain supervise --cluster "$cluster" --output "$PWD/results" "$@" </dev/null
        is_worth_another_try $? || break
        sleep 5
    done
}

# When the machine shuts down, the keys must stay for its next boot.
trap 'exit 143' TERM
[ ! -e keys/variables ] || (supervise "$@") || exit
rm -rf keys "$run/job" "home/clusters/$cluster/routes"
[ ! -e autostart.sh ] || HOME=$own_home sh autostart.sh remove
