#!/bin/bash
# Lends a job's nodes to a running service, until the job's time is up:
#
#   export DEPTHSWEEP_RAY_ADDRESS=192.0.2.10:6379 RAY_AUTH_TOKEN_PATH=~/ray-token
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=32 --time=8:00:00 workers.sbatch
#
#SBATCH --job-name=depthsweep
#SBATCH --ntasks-per-node=1
set -euo pipefail

end=$(SLURM_TIME_FORMAT=standard squeue --noheader --job "$SLURM_JOB_ID" --format %e)
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  depthsweep worker --leave-by "$end" --drain-seconds "${DRAIN_SECONDS:-120}" \
  --home "${TMPDIR:-/tmp}/depthsweep-$SLURM_JOB_ID"
