#!/usr/bin/env bash
# Trains on NODES machines of a Slurm cluster, and resumes the run if the job is requeued or given again:
#   tools/slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [arguments of train]
# NODES (1), GPUS_PER_NODE (8), CPUS_PER_GPU (8), PORT and SRUN_ARGS change the request.
set -euo pipefail
if (($# < 4)); then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [arguments of train]" >&2
    exit 2
fi
tools="$(cd "$(dirname "$0")" && pwd)"
gpus="${GPUS_PER_NODE:-8}"
# One task on each machine starts that machine's processes.
on_each_node='
    export NNODES="$SLURM_JOB_NUM_NODES" NODE_RANK="$SLURM_NODEID" PORT="${PORT:-$((20000 + SLURM_JOB_ID % 10000))}"
    MASTER_ADDR="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)" exec "$@"'
resume=--auto-resume
[[ " ${*:5}" == *" --resume-from"* ]] && resume=
read -ra more <<<"${SRUN_ARGS:-}"
exec srun --partition="$1" --job-name="$2" --nodes="${NODES:-1}" --ntasks-per-node=1 --gres="gpu:$gpus" \
    --cpus-per-task=$((gpus * ${CPUS_PER_GPU:-8})) --kill-on-bad-exit=1 ${more[@]+"${more[@]}"} \
    bash -c "$on_each_node" node "$tools/dist_train.sh" "$3" "$gpus" --work-dir "$4" $resume "${@:5}"
