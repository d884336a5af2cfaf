#!/usr/bin/env bash
# Trains across two hosts, made of network namespaces joined by a veth pair. Checks that the losses
# equal one host's, and that `weft calibrate` measures the link. Then stops a rank, kills one, and
# cuts the link: each must end the run, name the rank and leave no process behind. Nothing here can
# reach, or be reached from, a real network.
#
#   ./bazelw build //trainer:weft && tools/two_hosts.sh [WEFT]
#
# Needs `ip`, `unshare`, `nsenter`, and root or user namespaces.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [[ -z ${WEFT_HOST_A:-} ]]; then
  weft=$(realpath "${1:-$root/bazel-bin/trainer/weft}")
  toolchain=$(cd "$root" && tools/conda_env.sh env third_party/conda/linux-64.lock)
  # With process ids of its own, whatever this starts ends with it.
  WEFT_HOST_A=1 exec unshare --map-root-user --net --uts --pid --mount-proc --kill-child \
    "$root/tools/two_hosts.sh" "$weft" "$toolchain"
fi
weft=$1 toolchain=$2
timeout_s=3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "FAILED: $1"
  cat log
  exit 1
}

# Waits up to $1 seconds for a command to succeed.
within() {
  local end=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < end)) || return 1
    sleep 0.1
  done
}

connect_hosts() {
  unshare --net --uts sh -c "hostname b && touch $work/b && exec sleep infinity" &
  host_b=$!
  within 10 test -e b
  hostname a
  ip link add to_b type veth peer name to_a netns "$host_b"
  ip address add 10.0.0.1/24 dev to_b
  ip link set to_b up
  ip link set lo up
  nsenter --target "$host_b" --net sh -c \
    'ip address add 10.0.0.2/24 dev to_a && ip link set to_a up && ip link set lo up'
  # After a cut, mpirun and its daemons stay until TCP gives up: by default, for 15 minutes.
  local give_up_soon='echo 4 >/proc/sys/net/ipv4/tcp_retries2'
  sh -c "$give_up_soon"
  nsenter --target "$host_b" --net sh -c "$give_up_soon"
  # Stands in for ssh.
  printf '#!/bin/sh\nshift\nexec nsenter --target %s --net --uts sh -c "$*"\n' "$host_b" >agent
  chmod +x agent
}

# Ranks 0 and 1 run on host a, and 2 and 3 on b.
weft_on_both() {
  "$toolchain/bin/mpirun" --allow-run-as-root --bind-to none --host 10.0.0.1:2,10.0.0.2:2 \
    --prtemca plm_ssh_agent "$work/agent" --mca pml ob1 --mca btl self,sm,tcp \
    --prtemca oob_tcp_keepalive_time "$timeout_s" --prtemca oob_tcp_keepalive_intvl 1 --prtemca oob_tcp_keepalive_probes 5 \
    -x WEFT_CACHE="$work/cache" "$weft" "$@" </dev/null
}

# Takes the output's folder, then flags.
train_on_both() { weft_on_both train run.toml --output.dir="$1" "${@:2}" >log 2>&1; }

link_between_hosts() { sed -n '/^\[between_hosts\]/,/^$/p' "$@"; }

losses() { grep -o '"loss": [^,]*' "$1/metrics.jsonl"; }
none_runs() { ! grep -qsxE "$1" /proc/[0-9]*/comm; }

process_of_rank() {
  grep -lszx "OMPI_COMM_WORLD_RANK=$1" /proc/[0-9]*/environ | cut -d/ -f3
}
stop_rank() { kill -STOP "$(process_of_rank 3)"; }
kill_rank() { kill -KILL "$(process_of_rank 3)"; }
cut_link() { ip link set to_b down; }

# Brings about a fault in a long run, whose output must then match a pattern.
expect_to_end() {
  local fault=$1 pattern=$2
  train_on_both "$fault" --train.steps=1000000 --parallel.timeout_s=$timeout_s &
  local job=$!
  within 60 test -s "$fault/metrics.jsonl" || fail "the run did not start"
  local start=$SECONDS
  $fault
  within $((timeout_s + 10)) none_runs weft || fail "ranks are left after $fault"
  echo -n "$fault: the ranks are gone after $((SECONDS - start)) s"
  within 60 none_runs 'prte|prted|prterun|mpirun' || fail "launchers are left after $fault"
  echo ", and the launchers after $((SECONDS - start)) s"
  # mpirun forgets its ranks' status when it loses a host.
  if wait $job && [[ $fault != cut_link ]]; then fail "mpirun succeeded despite $fault"; fi
  if grep -qs finished "$fault/summary.json"; then fail "the run finished despite $fault"; fi
  grep -aE -m 1 "$pattern" log || fail "no message matches $pattern"
}

cat >run.toml <<END
model.path = "$root/examples/quickstart/model"
data.train = "$root/README.md"
train = {steps = 10, batch = 8, microbatches = 2, seq_len = 32, threads = 1, device = "cpu"}
parallel = {dp = 2, pp = 2}
END
connect_hosts

"$weft" train run.toml --output.dir=one >log 2>&1 || fail "the run on one host"
train_on_both two || fail "the run on two hosts"
[[ $(losses one | wc -l) == 10 && $(losses one) == "$(losses two)" ]] || fail "the losses differ"
cmp {one,two}/model/model.safetensors
echo "two hosts give one host's losses and weights, bit for bit"

weft_on_both calibrate --device=cpu >cluster.toml 2>log || fail "the calibration"
"$weft" plan run.toml --machine=cluster.toml >log 2>&1 || fail "the plan for the measured machine"
measured=$(link_between_hosts cluster.toml)
[[ $measured != "$("$weft" calibrate --show=cpu | link_between_hosts)" ]] || fail "no link was measured"
[[ $measured == "$(link_between_hosts cache/machines/*)" ]] || fail "the kept copy has another link"
echo "$measured"

expect_to_end stop_rank 'timed out after .*\(op: .*no answer from rank 3$'
expect_to_end kill_rank 'rank 3 .* died; rank 2 had reached .*\(op: '
expect_to_end cut_link 'timed out after .*\(op: .*no answer from ranks 2, 3$'
echo PASSED
