#!/usr/bin/env python3
"""Times `transformers`' Llama as an exported program, and prints Markdown.

`train` takes llama-30m in turn with the built-in model. `plan` imports and plans Llama 3 70B.
Run it with a Python that has PyTorch and transformers.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from torch import Tensor, nn

HERE = Path(__file__).resolve().parent
WORKLOAD = json.loads((HERE / "workloads.json").read_text())["llama-30m"]
LAYOUTS = {"one rank": "--parallel.tp=1", "`tp = 2`": "--parallel.tp=2"}
PLANS = {
    "64 ranks": "parallel.dp=8 parallel.tp=8 parallel.zero=3 train.recompute=full",
    "512 ranks in a pipeline": "parallel.dp=16 parallel.tp=8 parallel.pp=4 parallel.zero=1 "
    "parallel.sequence_parallel train.microbatches=16 train.recompute=full",
    "a search for 512 ranks": "parallel.auto_ranks=512",
}
WARMUP, STEPS = 1, 3


class WithLoss(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.model(input_ids=input_ids, labels=labels).loss
        return loss


def write_run(folder: Path, config: dict[str, Any], batch: int, seq_len: int) -> Path:
    """Writes the model both as a program and as a folder, and a run file that names neither."""
    (folder / "config.json").write_text(json.dumps(config))
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config, use_cache=False))
    ids = torch.ones(batch, seq_len, dtype=torch.long)
    program = torch.export.export(WithLoss(model).train(), (ids, ids.clone()))
    torch.export.save(program, folder / "model.pt2")
    (folder / "run.toml").write_text(
        f"data.train = 'tokens.npy'\ntrain = {{ batch = {batch}, seq_len = {seq_len} }}\n"
    )
    return folder / "run.toml"


def step_seconds(weft: Path, run_file: Path, *flags: str) -> list[float]:
    with tempfile.TemporaryDirectory(prefix="weft-benchmark-") as out:
        command = [str(weft), "train", str(run_file), f"--output.dir={out}", *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    return [line["step_ms"] / 1000 for line in lines if "step_ms" in line][WARMUP:]


def time_training(weft: Path, folder: Path, rounds: int) -> None:
    config, batch, seq_len = (WORKLOAD[key] for key in ("config", "batch", "seq_len"))
    run_file = write_run(folder, config, batch, seq_len)
    tokens = torch.randint(config["vocab_size"], ((WARMUP + STEPS) * batch * seq_len + 1,))
    numpy.save(folder / "tokens.npy", tokens.numpy())
    flags = [f"--train.steps={WARMUP + STEPS}", f"--train.microbatches={WORKLOAD['microbatches']}"]
    flags += ["--train.dtype=float32", "--train.device=cpu"]
    print("| Layout | Program tokens/s | Built-in tokens/s | Ratio |\n|---|---|---|---|")
    for name, layout in LAYOUTS.items():
        seconds: dict[Path, list[float]] = {folder / "model.pt2": [], folder: []}
        for _ in range(rounds):
            for model, times in seconds.items():
                times += step_seconds(weft, run_file, f"--model.path={model}", layout, *flags)
        program, built_in = (batch * seq_len / min(times) for times in seconds.values())
        print(f"| {name} | {program:,.0f} | {built_in:,.0f} | {program / built_in:.2f} |")


def time_planning(weft: Path, folder: Path, rounds: int) -> None:
    config = json.loads((HERE.parent / "examples/llama3-70b/model/config.json").read_text())
    with torch.device("meta"):  # A plan needs no weights.
        run_file = write_run(folder, config, batch=256, seq_len=8192)
    command = [str(weft), "plan", str(run_file), f"--model.path={folder / 'model.pt2'}"]
    command += ["--machine=h100", "--train.dtype=bfloat16"]
    for name, keys in PLANS.items():
        flags = [f"--{key}" for key in keys.split()]
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - start)
        print(f"{name}: {statistics.median(times):.1f} s", flush=True)


def main() -> None:
    benchmarks = {"train": time_training, "plan": time_planning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path, help="the binary to time")
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="weft-benchmark-") as folder:
        benchmarks[args.benchmark](args.weft.resolve(), Path(folder), args.rounds)


if __name__ == "__main__":
    main()
