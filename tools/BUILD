exports_files([
    "dist_mpirun.sh",
    "make_dist.sh",
])
