#!/usr/bin/env bash
# Builds and runs the examples that take Weft as a dependency. Each checks its own results.
# Needs g++ and git. with_workspace sees only what is committed.
set -euo pipefail
examples=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)

# Bazel would keep the commit that it fetched first, so each run starts from the disk cache alone.
bazel() { "$examples/../bazelw" --output_base="$scratch/${PWD##*/}" "$@"; }
run() { bazel run --experimental_convenience_symlinks=ignore "$@"; }
clean_up() {
  for workspace in "$examples"/with_*; do (cd "$workspace" && bazel clean --expunge); done
  rm -rf "$scratch"
}
trap clean_up EXIT

cd "$examples/with_bzlmod"
(($(wc -l <classifier.cc) < 60)) || { echo "classifier.cc must stay under 60 lines" && exit 1; }
run :classifier -- "$scratch/checkpoint"
readelf --string-dump=.comment "$(bazel info bazel-bin)/classifier" >"$scratch/compilers"
if grep clang "$scratch/compilers"; then echo "Weft forced its toolchain on the classifier" && exit 1; fi
run :sharding_alone
run :pipeline_alone

cd "$examples/with_workspace"
run :schedules
bazel build --nobuild @weft//trainer:engine @weft//runtime @weft//runtime/comm:mpi
