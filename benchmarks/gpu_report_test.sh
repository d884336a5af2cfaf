#!/bin/bash
# The report on an emulated GPU, with a Python that fails in one step and hangs in another.
set -euo pipefail
report=$TEST_TMPDIR/report.txt
export WEFT=trainer/weft_emulated PYTHON=$TEST_TMPDIR/python WEFT_EMULATED_GPUS=1
export WEFT_CACHE=$TEST_TMPDIR/cache
cat >"$PYTHON" <<'SCRIPT'
#!/bin/sh
case "$*" in
  *pip*) exec sleep 1000 ;;
  *--eager) echo "no such module" >&2 && exit 3 ;;
  *) echo "PyTorch: 5 tokens/s" ;;
esac
SCRIPT
chmod +x "$PYTHON"

status=0
benchmarks/gpu_report.sh --quick --seconds=240 --out="$report" || status=$?
cat "$report"
[[ $status == 1 ]]
sed -n '/^==== summary/,$s/  *[0-9]* s  /: /p' "$report" | diff - <(
  cat <<'SUMMARY'
the host: FAILED to finish in time
the self-test: ok
GPT-2 with dropout: ok
Llama with packed rows: ok
PyTorch, eager: FAILED with status 3
PyTorch, compiled: ok
SUMMARY
)
for line in 'the self-test passed' 'it has dropout' 'its rows are packed' 'no such module' \
  'device: cuda' 'measured: [1-9]'; do
  grep -q "$line" "$report"
done

status=0
benchmarks/gpu_report.sh --quick --out="$report" || status=$?
[[ $status == 2 ]]
grep -q '^==== summary' "$report"
