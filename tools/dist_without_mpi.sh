#!/bin/sh
# Takes the place of mpirun in //trainer:dist_slim, so that parallel.processes says what is missing.
echo "weft: parallel.processes needs Open MPI, which weft-slim.tar.gz leaves out; use" \
  "parallel.processes = false, which runs the ranks as threads, or the full weft.tar.gz" >&2
exit 2
