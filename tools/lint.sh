#!/usr/bin/env bash
# usage: tools/lint.sh [--fix] [CHECK...]
# Runs the named checks, or all of them, on every file that git does not ignore.
# --fix first applies what clang-format, buildifier and ruff can mend.
set -euo pipefail
cd "$(dirname "$0")/.."

all_checks=(clang-format buildifier public op-names odr clang-tidy shellcheck ruff mypy)
fix=false
checks=()
for argument in "$@"; do
  if [[ $argument == --fix ]]; then
    fix=true
  elif [[ " ${all_checks[*]} " == *" $argument "* ]]; then
    checks+=("$argument")
  else
    echo "usage: tools/lint.sh [--fix] [CHECK...], with checks from: ${all_checks[*]}" >&2
    exit 2
  fi
done
((${#checks[@]})) || checks=("${all_checks[@]}")

toolchain=$(tools/conda_env.sh env third_party/conda/linux-64.lock)
dev=$(tools/conda_env.sh dev third_party/conda/dev-linux-64.lock)
export RUFF_CACHE_DIR=$dev/cache/ruff MYPY_CACHE_DIR=$dev/cache/mypy

sources=() starlark=() shell=() python=()
while IFS= read -r -d '' file; do
  [[ -f $file ]] || continue
  case /$file in
    *.cc | *.h | *.cu | *.cuh) sources+=("$file") ;;
    */BUILD | */WORKSPACE | *.bazel | *.bzl) starlark+=("$file") ;;
    *.py) python+=("$file") ;;
    *.sh) shell+=("$file") ;;
    *) if head -n 1 "$file" | grep -qaE '^#!.*\bbash$'; then shell+=("$file"); fi ;;
  esac
done < <(git ls-files -z --cached --others --exclude-standard)
wait $! # Fails outside a git checkout, where the lists would be empty.

run_check() {
  case $1 in
    clang-format)
      if $fix; then "$toolchain/bin/clang-format" -i "${sources[@]}"; fi
      "$toolchain/bin/clang-format" --dry-run --Werror "${sources[@]}"
      ;;
    buildifier)
      # Bazel 7 has the C++ and shell rules built in; the modules to load them from are downloads.
      local warnings
      warnings=$(printf -- '-native-%s,' cc-{binary,common,info,library,test} \
        sh-{binary,library,test})
      local buildifier=("$toolchain/bin/buildifier" "--warnings=${warnings%,}")
      if $fix; then "${buildifier[@]}" --mode=fix --lint=fix "${starlark[@]}"; fi
      "${buildifier[@]}" --mode=check --lint=warn "${starlark[@]}"
      ;;
    clang-tidy)
      local status=0
      ./bazelw build --config=tidy //... || status=1
      # These are in workspaces of their own.
      "$dev/bin/clang-tidy" --quiet examples/*/*.cc -- -std=c++20 -w -I. --gcc-toolchain="$toolchain" \
        --target=x86_64-conda-linux-gnu --sysroot="$toolchain/x86_64-conda-linux-gnu/sysroot" \
        -isystem "$toolchain/include" || status=1
      return $status
      ;;
    public) tools/check_public.sh ;;
    op-names) tools/check_op_names.sh ;;
    odr) "$dev/bin/python" tools/check_odr.py "${sources[@]}" ;;
    shellcheck) "$dev/bin/shellcheck" "${shell[@]}" ;;
    ruff)
      if $fix; then
        "$dev/bin/ruff" check --quiet --fix-only "${python[@]}"
        "$dev/bin/ruff" format --quiet "${python[@]}"
      fi
      local status=0
      "$dev/bin/ruff" check --quiet "${python[@]}" || status=1
      "$dev/bin/ruff" format --quiet --diff "${python[@]}" || status=1
      return $status
      ;;
    mypy)
      # The modules of the oracle cases are test input, and all have one name.
      printf '%s\0' "${python[@]}" | grep -zv /oracle_cases/ | xargs -0 "$dev/bin/mypy" --no-error-summary
      ;;
  esac
}

failed=()
for check in "${checks[@]}"; do
  echo "== $check"
  run_check "$check" || failed+=("$check")
done
if ((${#failed[@]})); then
  echo "lint found problems: ${failed[*]}"
  exit 1
fi
echo "lint is clean"
