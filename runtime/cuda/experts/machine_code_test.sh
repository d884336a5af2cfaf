#!/usr/bin/env bash
# usage: machine_code_test.sh CUOBJDUMP OBJECT...
# The products on tensor cores must multiply there, load matrices, and keep asynchronous copies in
# flight while they do. No kernel may use local memory or atomics.
set -euo pipefail
cuobjdump=$(realpath "$1")
shift
PATH=$(dirname "$cuobjdump"):$PATH

for object in "$@"; do "$cuobjdump" --dump-sass "$object"; done | awk '
  $1 == "arch" { arch = $3 }
  $1 == "Function" {
    kernel = arch " " $3
    if ($3 ~ /TensorCoreTile/) kernels[++count] = kernel
  }
  /HMMA\.16816\.F32\.BF16/ { products[kernel]++ }
  / LDSM/ { loads[kernel]++ }
  / LDGSTS/ { copies[kernel]++ }
  / DEPBAR\.LE SB[0-9], 0x2/ { partial_waits[kernel]++ }
  / (LDL|STL|ATOM[GS]?|REDG?)[ .]/ { print kernel ":" $0; failed = 1 }
  END {
    for (i = 1; i <= count; ++i) {
      k = kernels[i]
      printf "%s: %d HMMA, %d LDSM, %d LDGSTS, %d partial waits\n", k, products[k], loads[k], copies[k], partial_waits[k]
      if (!products[k] || !loads[k] || !copies[k] || !partial_waits[k]) failed = 1
    }
    # Rows times a matrix, times its transpose, and outer products, for each architecture.
    exit failed || count == 0 || count % 3 != 0
  }'
