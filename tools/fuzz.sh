#!/usr/bin/env bash
# Fuzzes parsers with libFuzzer. The corpus grows from run to run, outside the checkout.
#
#   tools/fuzz.sh SECONDS [NAME...]    each of the names under trainer/testing/fuzz/seeds, or all
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?usage: tools/fuzz.sh SECONDS [NAME...]}
names=("${@:2}")
((${#names[@]})) || mapfile -t names < <(ls trainer/testing/fuzz/seeds)
found=${WEFT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}/fuzz

./bazelw build --config=fuzz //trainer/testing/fuzz:fuzzer

status=0
for name in "${names[@]}"; do
  mkdir -p "$found/$name/corpus"
  log=$found/$name/log
  if WEFT_FUZZ_TARGET=$name UBSAN_OPTIONS=print_stacktrace=1 bazel-bin/trainer/testing/fuzz/fuzzer \
    -max_total_time="$seconds" -timeout=5 -artifact_prefix="$found/$name/" \
    "$found/$name/corpus" "trainer/testing/fuzz/seeds/$name" 2>"$log"; then
    echo "$name: $(tail -n 1 "$log")"
  else
    echo "$name: FAILED; see $log"
    status=1
  fi
done
exit $status
