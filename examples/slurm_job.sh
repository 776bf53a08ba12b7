#!/bin/bash
# One training run as a SLURM job, which saves before its time limit and queues itself again until the run is finished.
#
#   sbatch examples/slurm_job.sh --alg=ppo2 --env=Humanoid-v5 --num_timesteps=1e7 --seed=0 --log_path=runs/humanoid
#
# Flags for sbatch, before the script's name, win over these.
#SBATCH --nodes=2 --ntasks=8 --cpus-per-task=1 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=USR1@180

# MPICH, Intel MPI and the mpich wheel need pmi2. For Open MPI, submit with SLURM_MPI_TYPE=pmix in the environment.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" python -m baselines.run --resume "$@"
status=$?

# --requeue only allows this: SLURM does it by itself for a lost node, and not for a time limit. Only that limit sends
# SIGUSR1, so a cancelled or failed run stays stopped.
if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
