#!/bin/sh
# The mpirun of //trainer:dist. It tells Open MPI, and the ranks, where the archive was unpacked.
mpi=$(dirname "$(dirname "$(readlink -f "$0")")")
export OPAL_PREFIX="$mpi" PMIX_PREFIX="$mpi" PRTE_PREFIX="$mpi" OMPI_PRTERUN="$mpi/bin/prterun"
export LD_LIBRARY_PATH="$mpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# Open MPI does not start without a home. PMIx's compression is a plug-in, which one host can spare.
export HOME="${HOME:-/}" PMIX_MCA_pcompress_base_silence_warning=1
exec "$mpi/libexec/mpirun" "$@"
