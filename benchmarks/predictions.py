"""Sets `weft plan`'s step times beside measured ones, for every layout on two cores.

The host's speed drifts, so each round calibrates anew and then trains each layout once. The figures
are medians over rounds. The last column sets the fastest prediction against the fastest step, which
leaves out the host's slow spells.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any

import compare
import experts
from compare import DTYPES, ROOT, build, names_from, output_of, write_run

WORKLOADS = compare.WORKLOADS | {"moe-60m": experts.WORK}
LINKS = ["fast", "slow"]
LAYOUTS = {
    "single": [],
    "dp": ["--parallel.dp=2"],
    "zero1": ["--parallel.dp=2", "--parallel.zero=1"],
    "zero3": ["--parallel.dp=2", "--parallel.zero=3"],
    "tp": ["--parallel.tp=2"],
    "cp": ["--parallel.cp=2"],
    "1f1b": ["--parallel.pp=2", "--train.microbatches=4"],
    "zb-v": ["--parallel.pp=2", "--train.microbatches=4", "--parallel.schedule=zb-v"],
    "ep": ["--parallel.dp=2", "--parallel.ep=2"],
    "auto": ["--parallel.auto_ranks=2"],
}
LEAST_STEPS = 2
LEAST_MS = 1000


def steady_steps(metrics: Path, training: Popen[bytes], warmup: int) -> list[float]:
    """Waits for enough steps after the warm-up, and returns their times."""
    while training.poll() is None:
        time.sleep(0.25)
        whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        steps = [float(json.loads(line)["step_ms"]) for line in whole_lines[warmup:]]
        if len(steps) >= LEAST_STEPS and sum(steps) >= LEAST_MS:
            return steps
    sys.exit(f"{training.args!r} ended early, with exit status {training.returncode}")


class Bench:
    def __init__(self, weft: Path, machine: Path, workload: str, dtype: str) -> None:
        self.weft = weft
        self.warmup = WORKLOADS[workload].warmup
        self.flags = [f"--train.machine={machine}", f"--train.dtype={dtype}"]
        self.has_experts = "num_experts" in WORKLOADS[workload].config
        self.folder = machine.parent / f"{workload}-{dtype}"
        self.folder.mkdir()
        self.run_file = write_run(self.folder, WORKLOADS[workload])
        # A key that the file gives is not searched.
        self.run_file.write_text(self.run_file.read_text().replace("microbatches = 1\n", ""))

    def command(self, name: str, *flags: str) -> list[str]:
        return [str(self.weft), name, str(self.run_file), *self.flags, *flags]

    def plan(self, flags: list[str]) -> Any:
        return json.loads(output_of(*self.command("plan", "--json", *flags)))

    def measure(self, flags: list[str]) -> list[float]:
        """Kills the run once it is timed: writing its checkpoint back would slow the next run."""
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            command = self.command("train", f"--output.dir={out}", "--train.steps=9999", *flags)
            with Popen(command, stdout=DEVNULL, stderr=DEVNULL) as training:
                steps = steady_steps(Path(out, "metrics.jsonl"), training, self.warmup)
                training.kill()
        return steps

    def slow_link(self) -> str:
        """A link on which dp's sum of gradients takes half as long as its step did."""
        plan = self.plan(LAYOUTS["dp"])
        bytes_per_ms = plan["collectives"]["all_reduce"]["bytes"] / (plan["step_ms"] / 2)
        return f"--debug.link_mb_per_s={bytes_per_ms / 1000:.0f}"


class Comparison:
    """The figures of one workload in one type, by link and layout."""

    def __init__(self, bench: Bench, links: list[str], layouts: list[str]) -> None:
        self.bench = bench
        self.layouts = [layout for layout in layouts if layout != "ep" or bench.has_experts]
        self.links = {link: [bench.slow_link()] if link == "slow" else [] for link in links}
        self.predicted: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.measured: dict[tuple[str, str], list[float]] = defaultdict(list)
        # By link. Each round's calibration may lead to another choice.
        self.chosen: dict[str, set[str]] = defaultdict(set)

    def add_round(self, order: random.Random) -> None:
        cases = list(itertools.product(self.links, self.layouts))
        # A slow spell then falls on different neighbours in each round.
        order.shuffle(cases)
        for link, layout in cases:
            flags = self.links[link] + LAYOUTS[layout]
            plan = self.bench.plan(flags)
            if layout == "auto":
                self.chosen[link].add(plan["search"]["candidates"][0]["name"])
            self.predicted[link, layout].append(plan["step_ms"])
            self.measured[link, layout] += self.bench.measure(flags)

    def row(self, link: str, layout: str) -> list[str]:
        predicted, measured = self.predicted[link, layout], self.measured[link, layout]
        plan, real = statistics.median(predicted), statistics.median(measured)
        others = [self.measured[link, x] for x in self.layouts if x not in ("auto", "single")]
        if layout == "auto" and others:
            layout = (
                f"auto: {' or '.join(sorted(self.chosen[link]))}; "
                f"{real / min(map(statistics.median, others)):.2f} of the best, "
                f"{min(measured) / min(map(min, others)):.2f} at the fastest"
            )
        errors = [plan / real - 1, min(predicted) / min(measured) - 1]
        return [link, layout, f"{plan:.1f}", f"{real:.1f}", *(f"{error:+.1%}" for error in errors)]

    def rows(self) -> list[list[str]]:
        return [self.row(link, layout) for link in self.links for layout in self.layouts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, help="the binary; built unless given")
    lists = {"workloads": [*WORKLOADS], "dtypes": DTYPES, "links": LINKS, "layouts": [*LAYOUTS]}
    for flag, names in lists.items():
        parser.add_argument(f"--{flag}", type=names_from(names), default=names)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not options.weft:
        build("//trainer:weft")
    weft = (options.weft or ROOT / "bazel-bin/trainer/weft").resolve()
    with tempfile.TemporaryDirectory() as folder:
        machine = Path(folder, "machine.toml")
        comparisons: dict[tuple[str, str], Comparison] = {}
        order = random.Random(0)
        for _, name in itertools.product(range(options.rounds), options.workloads):
            machine.write_text(output_of(weft, "calibrate", "--device=cpu"))
            for dtype in options.dtypes:
                if (name, dtype) not in comparisons:
                    bench = Bench(weft, machine, name, dtype)
                    comparisons[name, dtype] = Comparison(bench, options.links, options.layouts)
                comparisons[name, dtype].add_round(order)
        print("| Workload | Type | Link | Layout | Predicted ms | Measured ms | Error | Fastest |")
        print("|---|---|---|---|---|---|---|---|")
        for case, comparison in comparisons.items():
            for row in comparison.rows():
                print(f"| {' | '.join([*case, *row])} |")


if __name__ == "__main__":
    main()
