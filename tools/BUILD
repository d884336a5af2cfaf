exports_files([
    "dist_mpirun.sh",
    "dist_without_mpi.sh",
    "make_dist.sh",
])
