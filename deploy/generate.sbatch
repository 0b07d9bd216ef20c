#!/bin/bash
# Renders one run as a SLURM job array. This script has been linted, but not run on a cluster.
#
# Activate groundtrace's environment, and pass the arguments of `groundtrace generate`:
#
#   sbatch deploy/generate.sbatch my.yaml --scenes 2000 --out /shared/run
#
# Submit it again to continue a run that the time limit cut off. For another number of shards, give
# sbatch a range without gaps, such as --array=0-99.
#
#SBATCH --job-name=groundtrace
#SBATCH --array=0-19
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --output=groundtrace-%A_%a.log
#SBATCH --open-mode=append
set -euo pipefail

shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
exec groundtrace generate "$@" --shard "$shard/$SLURM_ARRAY_TASK_COUNT"
