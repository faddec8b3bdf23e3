# shellcheck shell=bash
# Jobs on this machine under a real MPI's launcher, for parts to source after lib.sh.

# use_mpi openmpi|mpich
# Sets $mpi, and $mpi_home, which holds its bin, include and lib.
use_mpi() {
    mpi=$1
    mpi_home=$(python_env "$mpi")
}

# mpi_run RANKS COMMAND...
# The job has $job_seconds, or 120.
mpi_run() {
    local flags=(-launcher fork)
    [[ $mpi == mpich ]] || flags=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 0)
    timeout --kill-after 10 "${job_seconds:-120}" "$mpi_home/bin/mpiexec" "${flags[@]}" -np "$@" </dev/null
}
