#!/bin/sh
# usage: batch.sh JOB_FOLDER SECONDS RESTARTS
# Runs `dtrain-agent run` on every node, for at most SECONDS unless that is 0. When Slurm wants the
# nodes back, the workers get to save and the job is requeued. JOB_FOLDER/env has its arguments,
# and JOB_FOLDER/login.bash the shell functions of the login from which it was submitted.
# shellcheck disable=SC2317 # functions that only traps call
job=$SLURM_SUBMIT_DIR/$1 limit=$2 restarts=$3
shift 3
cd "$SLURM_SUBMIT_DIR/workspace" || exit

recorded() { sed -n "s/^$1=//p" "$job/record" | head -n 1; }
record() { echo "$1=$2" >>"$job/record"; }

# An sbatch whose reply was lost may have made a second job.
record runner "$SLURM_JOB_ID"
[ "$(recorded runner)" = "$SLURM_JOB_ID" ] || exit 0
[ -z "$(recorded stop)" ] || exit 1
[ -z "$SLURM_RESTART_COUNT" ] || echo "requeued, and running again on $SLURM_JOB_NODELIST"
record began "$(date +%s)"
rm -f "$job"/status.* "$job"/signalled.* "$job/code"
earlier_log=$(wc -c <"$job/log")

# The agents take URG as TERM, and pass that to the workers alone. A second one would kill them.
ask_to_save() {
    [ -n "$has_asked" ] || scancel --signal=URG "$SLURM_JOB_ID"
    has_asked=1
}

out_of_hours() {
    echo "ending the job: the time limit is reached"
    record stop 1
    ask_to_save
}

has_asked='' is_near_the_limit='' is_ended_by_slurm=''
trap 'is_near_the_limit=1; echo "the allocation is about to end; saving"; ask_to_save' USR1
trap out_of_hours USR2
trap 'is_ended_by_slurm=1' TERM
if [ "$limit" -gt 0 ]; then
    left=$(($(recorded began) + limit - $(date +%s)))
    # Detached, so that `wait` passes it over, and late enough for there to be steps to signal.
    ({ sleep $((left > 5 ? left : 5)) && kill -USR2 $$; } &)
fi

# ParallelCluster does not pass on EC2's warning, and srun does not inherit --cpus-per-task.
[ ! -d /opt/parallelcluster ] || set -- --spot-warnings "$@"
[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"
(
    trap : TERM
    # shellcheck disable=SC2016 # for the shell on each node
    srun --export=ALL --ntasks-per-node=1 --kill-on-bad-exit=0 --wait=0 \
        sh -c '[ ! -e "$0/login.bash" ] || export BASH_ENV="$0/login.bash"
            . "$0/env" && exec "$0/dtrain-agent" run --report-dir "$0" "$@"' "$job" "$@"
    echo $? >"$job/code"
) &
until wait; do :; done
code=$(cat "$job/code") || code=1

# Slurm is cancelling it, or requeues it itself.
[ -z "$is_ended_by_slurm" ] || exit "$code"

# A script that starts afresh each time would never end.
is_stuck() {
    [ -n "$is_near_the_limit" ] || return 1
    tail -c +"$((earlier_log + 1))" "$job/log" |
        grep -aq '^\[n0 a[1-9][0-9]* dtrain] committed checkpoint' && return 1
    record fruitless 1
    [ "$(grep -c ^fruitless= "$job/record")" -gt "$restarts" ]
}

if [ "$code" != 0 ] && [ -z "$(recorded stop)" ] && ls "$job"/signalled.* >/dev/null 2>&1; then
    if is_stuck; then
        record reason "it has run out of time with no new checkpoint more than --max-restarts times"
        echo "not requeued: $(recorded reason); see --checkpoint-dir and --time"
    else
        scontrol requeue "$SLURM_JOB_ID"
        # A requeue signals scontrol too.
        case $? in 0 | 143) exit "$code" ;; esac
    fi
fi
record outcome "$code"
rm -f "$job/env" "$job/login.bash" "$job/dtrain-agent"
exit "$code"
