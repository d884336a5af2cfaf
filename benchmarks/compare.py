"""Times Weft and PyTorch in turn on the same workloads, and prints a Markdown table.

Each figure is the median over rounds. PyTorch runs eager and compiled, under autocast for
bfloat16. Speed is compared with the faster mode, and memory with the smaller. Where PyTorch's side
lacks a layout, Weft runs alone.
"""

import argparse
import array
import itertools
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
MIB = 1 << 20
DTYPES = ["float32", "bfloat16"]


@dataclass(frozen=True)
class Layout:
    weft_flags: list[str]
    peer_layout: str  # As torch_train.py names it.
    model_types: tuple[str, ...] = ("gpt2", "llama")  # Those that the peer can run in it.
    pipelined: bool = False
    peer_modes: tuple[str, ...] = ("eager", "compiled")
    # Weft's memory limit, as a share of the peak of one of PyTorch's processes.
    memory_share: float | None = None


LAYOUTS = {
    "single": Layout([], "single"),
    "dp": Layout(["--parallel.dp=2"], "ddp"),
    "tp": Layout(["--parallel.tp=2"], "tp", ("llama",)),
    "1f1b": Layout(["--parallel.pp=2"], "1f1b", ("llama",), pipelined=True),
    # PyTorch's split backward fails under torch.compile.
    "zb-v": Layout(
        ["--parallel.pp=2", "--parallel.schedule=zb-v"],
        "zbv",
        ("llama",),
        pipelined=True,
        peer_modes=("eager",),
    ),
    "zero3": Layout(
        ["--parallel.dp=2", "--parallel.zero=3", "--train.recompute=auto"], "fsdp", memory_share=0.5
    ),
}


@dataclass(frozen=True)
class Workload:
    config: dict[str, Any]  # A Hugging Face config.json.
    batch: int
    seq_len: int
    microbatches: int  # Only for pipelines; other layouts take the batch whole.
    warmup: int
    steps: int

    def flops_per_token(self) -> int:
        """6 x the weights in matrix products, plus causal attention."""
        config = self.config
        if config["model_type"] == "gpt2":
            width, layers = config["n_embd"], config["n_layer"]
            layer_weights = 12 * width * width
        else:
            width, layers = config["hidden_size"], config["num_hidden_layers"]
            kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
            layer_weights = width * (2 * width + 2 * kv_width + 3 * config["intermediate_size"])
        weights = layers * layer_weights + width * config["vocab_size"]
        return int(6 * weights + 6 * layers * width * self.seq_len)


WORKLOADS = {
    name: Workload(**fields)
    for name, fields in json.loads((HERE / "workloads.json").read_text()).items()
}


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    workload: str
    layout: str
    dtype: str

    def peer_modes(self) -> tuple[str, ...]:
        """Those in which PyTorch's side can run it."""
        layout = LAYOUTS[self.layout]
        has_model = WORKLOADS[self.workload].config["model_type"] in layout.model_types
        has_dtype = self.dtype == "float32" or not layout.pipelined
        return layout.peer_modes if has_model and has_dtype else ()


@dataclass(frozen=True)
class Result:
    tokens_per_s: float
    peak_mib: float  # Of the largest process.


def median(results: list[Result]) -> Result:
    return Result(
        statistics.median(result.tokens_per_s for result in results),
        statistics.median(result.peak_mib for result in results),
    )


def output_of(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """Runs a command quietly. If it fails, shows what it said and exits."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, env=env)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}{shlex.join(words)}: exit status {done.returncode}")
    return done.stdout


def conda_env(name: str, packages: Path) -> Path:
    command = [str(ROOT / "tools/conda_env.sh"), name, str(packages)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return Path(done.stdout.strip())


def build(*targets: str) -> None:
    if subprocess.run([ROOT / "bazelw", "build", *targets], cwd=ROOT).returncode != 0:
        sys.exit(f"cannot build {' '.join(targets)}")


def write_run(folder: Path, work: Workload) -> Path:
    """Writes a model without weights, random tokens, and a run file with the peer's optimizer."""
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text(json.dumps(work.config))
    steps = work.warmup + work.steps
    count = steps * work.batch * work.seq_len + 1
    tokens = random.Random(1).choices(range(work.config["vocab_size"]), k=count)
    (folder / "train.bin").write_bytes(array.array("H", tokens).tobytes())
    run_file = folder / "run.toml"
    run_file.write_text(f"""\
[model]
path = "model"

[data]
train = ["train.bin"]
shuffle = false

[train]
steps = {steps}
batch = {work.batch}
seq_len = {work.seq_len}
microbatches = 1
device = "cpu"
dtype = "float32"

[optim]
name = "adamw"
lr = 3e-4
betas = [0.9, 0.999]
weight_decay = 0.01
clip_norm = 1.0

[output]
dir = "out"
""")
    return run_file


def time_weft(weft: Path, case: Case, peer_mib: float | None) -> Result:
    work, layout = WORKLOADS[case.workload], LAYOUTS[case.layout]
    flags = [*layout.weft_flags, f"--train.dtype={case.dtype}"]
    if layout.pipelined:
        flags.append(f"--train.microbatches={work.microbatches}")
    if layout.memory_share and peer_mib:
        flags.append(f"--train.memory_limit={int(layout.memory_share * peer_mib * MIB)}")
    return run_weft(weft, work, flags)


def run_weft(weft: Path, work: Workload, flags: list[str]) -> Result:
    with tempfile.TemporaryDirectory(prefix="weft-benchmark-") as name:
        folder = Path(name)
        output_of(weft, "train", write_run(folder, work), *flags)
        lines = (folder / "out/metrics.jsonl").read_text().splitlines()
        summary = json.loads((folder / "out/summary.json").read_text())
    step_ms = statistics.median(
        line["step_ms"]
        for line in map(json.loads, lines)
        if "step_ms" in line and line["step"] > work.warmup
    )
    return Result(work.batch * work.seq_len * 1000 / step_ms, summary["peak_rss_bytes"] / MIB)


class Peer:
    """PyTorch, under the given Python or one installed for the purpose."""

    def __init__(self, python: str | None) -> None:
        self.python = python or conda_env("peer", HERE / "peer.txt") / "bin/python"
        self.version = output_of(
            self.python, "-c", "import torch; print(torch.__version__)"
        ).strip()
        self.env = dict(os.environ)
        if "CXX" not in self.env and not shutil.which("g++"):  # torch.compile needs one.
            toolchain = conda_env("env", ROOT / "third_party/conda/linux-64.lock")
            self.env["CXX"] = str(toolchain / "bin/x86_64-conda-linux-gnu-g++")

    def time(self, case: Case, mode: str) -> Result:
        words = [case.workload, LAYOUTS[case.layout].peer_layout]
        words += ["--compile"] if mode == "compiled" else []
        words += ["--bfloat16"] if case.dtype == "bfloat16" else []
        output = output_of(self.python, HERE / "torch_train.py", *words, env=self.env)
        result = json.loads(output.splitlines()[-1])
        return Result(result["tokens_per_s"], result["peak_rss_mib"])


def measure(weft: Path, peer: Peer | None, case: Case, rounds: int) -> dict[str, Result]:
    """Returns the result of "weft" and, with a peer, of each of its modes."""
    results: dict[str, list[Result]] = defaultdict(list)
    modes = case.peer_modes() if peer else ()
    for round_number in range(1, rounds + 1):
        for runner in [*modes, "weft"]:
            if peer and runner != "weft":
                result = peer.time(case, runner)
            else:
                peer_mib = min((results[mode][-1].peak_mib for mode in modes), default=None)
                result = time_weft(weft, case, peer_mib)
            results[runner].append(result)
            print(
                f"{case.workload}, {case.layout}, {case.dtype}, "
                f"round {round_number} of {rounds}, {runner}: "
                f"{result.tokens_per_s:,.0f} tokens/s, {result.peak_mib:,.0f} MiB",
                file=sys.stderr,
            )
    return {runner: median(runs) for runner, runs in results.items()}


def table_row(case: Case, results: dict[str, Result], ceiling_gflops: float) -> dict[str, str]:
    def share(result: Result) -> str:
        flops = result.tokens_per_s * WORKLOADS[case.workload].flops_per_token()
        return f"{flops / (ceiling_gflops * 1e9):.0%}"

    ours = results["weft"]
    row = {
        "Workload": case.workload,
        "Layout": case.layout,
        "Type": case.dtype,
        "Weft tokens/s": f"{ours.tokens_per_s:,.0f}",
    }
    modes = [runner for runner in results if runner != "weft"]
    if not modes:
        return row | {"Weft % of FMA": share(ours), "Weft MiB": f"{ours.peak_mib:,.0f}"}
    faster = max(modes, key=lambda mode: results[mode].tokens_per_s)
    smaller = min(modes, key=lambda mode: results[mode].peak_mib)
    theirs = Result(results[faster].tokens_per_s, results[smaller].peak_mib)
    return row | {
        "PyTorch tokens/s": f"{theirs.tokens_per_s:,.0f} ({faster})",
        "Speed ratio": f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}",
        "Weft % of FMA": share(ours),
        "PyTorch % of FMA": share(theirs),
        "Weft MiB": f"{ours.peak_mib:,.0f}",
        "PyTorch MiB": f"{theirs.peak_mib:,.0f} ({smaller})",
        "Memory ratio": f"{ours.peak_mib / theirs.peak_mib:.2f}",
    }


def markdown(rows: list[dict[str, str]]) -> str:
    widest = max(rows, key=len)
    columns = list(widest)
    body = ([row.get(column, "") for column in columns] for row in rows)
    lines = [columns, ["---"] * len(columns), *body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "an unknown processor")


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    lists = {"--workloads": list(WORKLOADS), "--layouts": list(LAYOUTS), "--dtypes": DTYPES}
    for flag, known in lists.items():
        parser.add_argument(
            flag, type=names_from(known), default=",".join(known), help="default: %(default)s"
        )
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--weft", type=Path, help="time this binary; default: build //trainer:weft")
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument("--python", help="a Python that has PyTorch; default: install one")
    peer.add_argument("--no-peer", action="store_true", help="time Weft alone")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    peer = None if args.no_peer else Peer(args.python)
    build("//benchmarks:fma_peak", *([] if args.weft else ["//trainer:weft"]))
    # bazel-bin moves with the configuration of the latest build, so follow it now.
    binaries = (ROOT / "bazel-bin").resolve()
    weft = args.weft.resolve() if args.weft else binaries / "trainer/weft"

    cores = len(os.sched_getaffinity(0))
    ceiling_gflops = 0.0
    results = {}
    for names in itertools.product(args.workloads, args.layouts, args.dtypes):
        case = Case(*names)
        # Whatever else the machine does can only lower the ceiling, so the best reading counts.
        reading = float(output_of(binaries / "benchmarks/fma_peak", str(cores)))
        ceiling_gflops = max(ceiling_gflops, reading)
        results[case] = measure(weft, peer, case, args.rounds)

    rows = [table_row(case, result, ceiling_gflops) for case, result in results.items()]
    facts = [f"{cores} cores of {processor_name()}"]
    facts += [f"float32 FMA ceiling {ceiling_gflops:.0f} GFLOP/s"]
    facts += [f"PyTorch {peer.version}"] if peer else []
    facts += [f"median of {args.rounds} rounds" if args.rounds > 1 else "one round"]
    print(f"{'; '.join(facts)}.\n\n{markdown(rows)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
