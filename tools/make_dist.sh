#!/bin/bash
# usage: make_dist.sh ARCHIVE PREFIX with-mpi|without-mpi MPIRUN_SCRIPT BINARY FILE...
# Packs the binary with the libraries that it takes from the toolchain at PREFIX, and miniz. A FILE
# is a benchmark's, NAME.LICENSE for a library that is compiled into the binary, or NAME.so for one that
# the binary loads on demand, from a conda environment of its own.
set -euo pipefail
archive=$1 prefix=$2 mpi=$3 mpirun=$4 binary=$5
shift 5

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
top=$stage/weft

# Copies to the folder $2 the libraries of the environment $1 that the other files load.
copy_libraries() {
  ldd "${@:3}" | while read -r name _ path _; do
    if [[ $path != "$1"/* || -e $2/$name ]]; then continue; fi
    if [[ -e $top/lib/$name ]]; then ln -sr "$top/lib/$name" "$2"; else cp -L "$path" "$2/$name"; fi
  done
}

mkdir -p "$top"/{bin,lib,benchmarks} "$top/mpi/bin"
cp -L "$binary" "$top/bin/weft"
copy_libraries "$prefix" "$top/lib" "$binary"
miniz=$(ldd "$binary" | sed -n 's|.*libminiz.* => \(.*\)/lib/.*|\1|p')
copy_libraries "$miniz" "$top/lib" "$binary"
records=({"$prefix","$miniz"}/conda-meta/*.json)
for file in "$@"; do
  case $file in
    *.LICENSE) install -D -m 644 "$file" "$top/licences/$(basename "$file" .LICENSE)/LICENSE" ;;
    *.so)
      library=$(realpath "$file")
      cp "$library" "$top/lib"
      copy_libraries "${library%/lib/*}" "$top/lib" "$library"
      records+=("${library%/lib/*}"/conda-meta/*.json)
      ;;
    *) cp -L "$file" "$top/benchmarks" ;;
  esac
done
cp -L "$mpirun" "$top/mpi/bin/mpirun"
stripped=("$top"/{bin,lib})

# Open MPI lies apart, so that under a cluster's launcher the binary still loads the cluster's.
if [[ $mpi == with-mpi ]]; then
  mkdir "$top"/mpi/{etc,lib,libexec,share}
  cp -L "$prefix/bin/mpirun" "$top/mpi/libexec"
  cp -L "$prefix/bin/prterun" "$top/mpi/bin"
  cp -L "$prefix/lib/libmpi.so.40" "$top/mpi/lib"
  cp -L "$prefix"/etc/{openmpi-mca-params.conf,prte-default-hostfile} "$top/mpi/etc"
  cp -rL "$prefix"/share/{openmpi,pmix,prte} "$top/mpi/share"
  copy_libraries "$prefix" "$top/mpi/lib" "$prefix"/{bin/mpirun,bin/prterun,lib/libmpi.so.40}
  stripped+=("$top"/mpi/{lib,libexec})
fi

# The licences of every package that has a library in the archive.
libraries=$(find "$top" -type f -path "$top*/lib/*" -printf '"lib/%f"\n')
grep -lF "$libraries" "${records[@]}" |
  while read -r record; do
    package=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$record")
    notices=$top/licences/$(basename "$record" .json)
    mkdir -p "$notices"
    sed -n 's/^ *"license": "\(.*\)",$/\1/p' "$record" >"$notices/SPDX"
    if [[ -d $package/info/licenses ]]; then cp -rLf "$package/info/licenses/." "$notices"; fi
  done

chmod -R u+w "$stage"
find "${stripped[@]}" -type f -exec "$prefix/bin/x86_64-conda-linux-gnu-strip" --strip-debug {} +
tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -C "$stage" -c weft | gzip -n >"$archive"
