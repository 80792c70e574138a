# shellcheck shell=bash
# Read by the batch script before it starts mitigauge's job.
# The check's script gets the job's environment whole. The workers' step must not take its shape.
(umask 077 && env -0 >environment)
unset "${!SLURM_NTASKS_PER@}" "${!SLURM_CPUS_PER@}" "${!SLURM_GPUS_PER@}" "${!SLURM_TRES_PER@}"
unset SLURM_HINT SLURM_THREADS_PER_CORE SLURM_DISTRIBUTION SRUN_CPUS_PER_TASK
