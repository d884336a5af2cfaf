#!/bin/bash
# Trains examples/quickstart and samples from the result. Further flags go to `weft train`.
set -euo pipefail
weft=$PWD/$1
shift
repository=${BUILD_WORKSPACE_DIRECTORY:?run this as ./bazelw run //trainer:quickstart}
output=$repository/runs/quickstart
for flag in "$@"; do
  if [[ $flag == --output.dir=* ]]; then output=${flag#*=}; fi
done

# The data are the sources, which change, so each run is a new one. Earlier ones are kept.
"$weft" train "$repository/examples/quickstart/run.toml" --start_over "$@"
printf '\nA sample from the trained model:\n\n'
"$weft" sample --model="$output/model" --prompt='absl::Status ' --max_tokens=400 --temperature=0.7 \
  --device=cpu
