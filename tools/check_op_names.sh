#!/usr/bin/env bash
# Limits how often the compiler tests an op by its name. A pass that does so ignores every new op
# of the same kind; it should ask the op's traits (autograd/ir/op.h) instead. A name is right only
# for a pattern of particular ops, such as the `add` that "fuse" folds away.
set -euo pipefail
cd "$(dirname "$0")/.."

limit=30
name='op(\(\))?(\.|->)name'
pattern="(\\.|->)Is\\(|$name *[=!]=|$name\\.(starts|ends)_with|(count|find)\\(k\\w+, [^,]*$name"
# Ops, rules and kernels are about one op each, as is the list of the ops that each of the GPU's
# merged kernels replaces. The importer's patterns are of particular ops. Tests may look for one.
exempt=(autograd/ops sharding/rules runtime/cpu/kernels
  runtime/cuda/{attention,general,layers,nccl,products} runtime/cuda/choice/merge_kernels.cc
  trainer/importer/patterns examples '*_test.cc' '*/testing/*')

tests=$(git grep --untracked -noE "$pattern" -- '*.cc' '*.h' '*.cu' "${exempt[@]/#/:!}")
count=$(wc -l <<<"$tests")
if ((count > limit)); then
  cut -d: -f1,2 <<<"$tests"
  echo "$count tests of an op's name, and the limit is $limit. Ask the op's traits instead."
  exit 1
fi
