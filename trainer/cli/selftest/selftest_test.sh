#!/bin/bash
# The self-test on emulated GPUs.
set -euo pipefail
out=$TEST_TMPDIR/out

# usage: expect STATUS FLAG...
expect() {
  local status=0
  trainer/weft_emulated selftest "${@:2}" >"$out" 2>"$out.err" || status=$?
  cat "$out" "$out.err"
  [[ $status == "$1" ]]
}

WEFT_EMULATED_GPUS=3 expect 0 --quick
grep -q '^device: 3 x Emulated H100' "$out"
grep -qE '^all_to_all +ok +3 ranks' "$out"
grep -qE '^dispatch +ok +3 ranks' "$out"
grep -qE '^combine +ok +3 ranks' "$out"
grep -qE '^training Llama in float32, pp 2, zb-v +ok' "$out"
grep -qE '^training Llama in bfloat16, packed +ok' "$out"
grep -qE '^training GPT-2 in bfloat16, with dropout +ok' "$out"
grep -qE '^training Mixtral in bfloat16 +ok' "$out"
grep -qE '^training Mixtral in float32, ep 2 +ok' "$out"
grep -qE '^ceilings +ok .*of random numbers' "$out"
grep -q '^  the first step was within .* the loss went from' "$out"
grep -qE '^speed of a tiny GPT-2 with dropout +ok' "$out"
grep -qE '^speed of a tiny packed Llama +ok' "$out"
grep -qE '^  qkv_attention_grad .*% of ' "$out"

WEFT_EMULATED_GPUS=0 expect 2 --device=cuda
grep -q 'shows no GPU' "$out.err"
WEFT_EMULATED_FAULT=no_cublaslt expect 2 --quick
grep -q 'cuBLASLt.*--device=cpu' "$out.err"
WEFT_EMULATED_FAULT=no_nccl expect 2 --quick
grep -q 'NCCL.*--device=cpu' "$out.err"
WEFT_EMULATED_FAULT=no_nccl expect 0 --quick --device=cpu --only=all_gather

export WEFT_EMULATED_GPUS=1
expect 0 --only=real_sizes
grep -qE '^padded products +ok +3 cases' "$out"
grep -qE '^attention over many tiles +ok +6 cases' "$out"
grep -qE '^a head without copies +ok' "$out"
grep -qE '^merged kernels +ok' "$out"
grep -qE '^experts on tensor cores +ok +3 cases' "$out"
grep -qE '^a product in TF32 +ok' "$out"
expect 2 --only=nonsense
grep -q 'expected one of kernels, ' "$out.err"
expect 2 --only=collectives
grep -q 'nothing could be run' "$out.err"

expect 0 --quick --only=speed --json
[[ $(head -n 1 "$out") == '{' && $(grep -c '"section": "speed"' "$out") == 4 ]]
grep -q '"passed": true' "$out"
grep -q '"tokens_per_s": ' "$out"

WEFT_EMULATED_FAULT=no_cudnn expect 1 --only=cudnn --json
grep -q '"passed": false' "$out"
grep -q '"detail": "cannot load cuDNN"' "$out"

# Only the first of these checks reaches cuDNN, and whatever happens to it, the second passes.
for fault in 'declines:fell back: cuDNN' 'crashes:died of signal 6' 'hangs:no result within 10s'; do
  WEFT_EMULATED_FAULT=cudnn_${fault%%:*} expect 1 --quick --only='Llama in bfloat16' --timeout_s=10
  grep -qE "^training Llama in bfloat16 +FAILED .*${fault#*:}" "$out"
  grep -qE '^training Llama in bfloat16, packed +ok' "$out"
done
