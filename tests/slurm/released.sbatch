#!/bin/bash
#SBATCH --job-name=train.4d08d565b2
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --time=4:00:00
#SBATCH --output=/FOLDER/logs/train.log
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@600
#SBATCH --kill-on-invalid-dep=yes
#SBATCH --export=ALL
#SBATCH --requeue

# Written by touchstone, which adds the dependencies when it submits. To change it, edit the cluster profile.

command=(
    COMMAND
)
retries=0
state=/FOLDER/state/train/${SLURM_ARRAY_TASK_ID:-0}
job=$SLURM_JOB_ID

say() { echo "[$(date '+%F %T')] Job $job $1" >&2; }

finish() {
    say "$2"
    echo "$1" >"$state.exit"
    exit "$1"
}

# Slurm would requeue even a job that its owner has just cancelled, so ask first why the job is ending.
requeue() {
    trap '' USR1 USR2 TERM
    for pause in 0 5 30 60; do
        sleep $pause
        facts=$(scontrol --oneliner show job "$job") || continue
        [[ $facts =~ \ (JobState=(RUNNING|TIMEOUT|PREEMPTED)|Reason=TimeLimit|PreemptTime=[0-9]) ]] || exit 143
        say "$1 Requeueing."
        scontrol requeue "$job" && exit 0
    done
    finish 1 "could not be requeued. Submit again to resume."
}

ask_to_stop() {
    stopping=1
    [[ -z $step ]] || kill -USR1 "$step"
}

step= stopping=
trap ask_to_stop USR1 USR2
trap 'requeue "was stopped by Slurm."' TERM
say "starts on $SLURM_JOB_NODELIST."

export PYTHONUNBUFFERED=1
export TOUCHSTONE_JOB_NODES=2
export TOUCHSTONE_JOB_PROCESSES=1

# The nodes meet on the first one, at a port that is free there.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
[[ $(scontrol --oneliner show node "$first") =~ NodeAddr=([^ ]+) ]] && first=${BASH_REMATCH[1]}
while port=$((20000 + RANDOM % 12000)); grep -qs ":$(printf %04X $port) " /proc/net/tcp{,6}; do :; done
export TOUCHSTONE_JOB_ADDRESS=$first TOUCHSTONE_JOB_PORT=$port

# Runs on each node. srun stops all nodes at the first code that is not 0, and returns the highest,
# so the codes are ranked: the cause must outrank the failures that it brings about on other nodes.
task='
    trap "signalled=1" USR1 USR2
    trap : TERM
    "$@"
    code=$?
    ((code)) || exit 0
    echo "Node $SLURMD_NODENAME ended with code $code." >&2
    ((code == 75)) && exit $((SLURM_PROCID ? 0 : 75))  # Saved. The first node may still be tidying up.
    ((code == 2)) && exit 242                          # Refused its input.
    ((code > 128 && signalled)) && exit 241            # Ended by the signal, with nothing to save.
    exit 240
'

[[ $stopping ]] && requeue "was asked to stop before it began."
srun --ntasks=2 --cpus-per-task=1 --kill-on-bad-exit=1 --wait=0 --export=ALL \
    bash -c "$task" task "${command[@]}" &
step=$!
[[ $stopping ]] && ask_to_stop
# A signal ends `wait` early.
while kill -0 $step 2>/dev/null; do wait $step; done
wait $step

case $? in
    0) finish 0 "is done." ;;
    75) rm -f "$state.failures"; requeue "saved and stopped." ;;
    241 | 138 | 140) requeue "was interrupted." ;;
    242) finish 2 "refused its input, and is not tried again. The cause is above." ;;
esac
failures=$(($(cat "$state.failures" 2>/dev/null) + 1))
if ((failures <= retries)) && echo $failures >"$state.failures"; then
    requeue "failed, and has retry $failures of $retries."
fi
finish 1 "failed, and is not tried again. The cause is above."
