#!/bin/sh
# The mpirun of //trainer:dist. It tells Open MPI, and the ranks, where the archive was unpacked.
mpi=$(dirname "$(dirname "$(readlink -f "$0")")")
export OPAL_PREFIX="$mpi" PMIX_PREFIX="$mpi" PRTE_PREFIX="$mpi" OMPI_PRTERUN="$mpi/bin/prterun"
export LD_LIBRARY_PATH="$mpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$mpi/libexec/mpirun" "$@"
