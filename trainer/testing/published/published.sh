#!/usr/bin/env bash
# Holds Weft to `transformers` on published models. Further flags go to check.py; try --help.
set -euo pipefail
weft=$PWD/$1
shift
root=${BUILD_WORKSPACE_DIRECTORY:?run this as ./bazelw run //trainer/testing/published}
cd "$BUILD_WORKING_DIRECTORY"

python='' previous=''
for word in "$@"; do
  if [[ $word == --python=* ]]; then python=${word#*=}; fi
  if [[ $previous == --python ]]; then python=$word; fi
  previous=$word
done
if [[ -z $python ]]; then
  python=$("$root/tools/conda_env.sh" published "$root/trainer/testing/published/peer.txt")/bin/python
  # Only for the chat templates that it holds, which conda-forge's version lacks.
  "$python" -m pip install --quiet --no-deps trl==1.21.0
fi
exec "$python" "$root/trainer/testing/published/check.py" --weft="$weft" "$@"
