#!/usr/bin/env python3
"""Times exported image models in Weft and in eager PyTorch, in turn, and prints a Markdown table.

Run it with a Python that has PyTorch and transformers. Each figure is the median over rounds.
PyTorch runs with the channels first and last, under autocast for bfloat16, and the faster counts.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn

CLASSES, PIXELS, WARMUP, STEPS = 1000, 224, 2, 4


def resnet_18() -> nn.Module:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=CLASSES
    )
    model: nn.Module = transformers.ResNetForImageClassification(config)
    return model


def vit_small() -> nn.Module:
    config = transformers.ViTConfig(
        hidden_size=384, intermediate_size=1536, num_attention_heads=6, num_labels=CLASSES
    )
    model: nn.Module = transformers.ViTForImageClassification(config)
    return model


# Each with its batch.
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "resnet-18": (resnet_18, 16),
    "vit-small": (vit_small, 8),
}


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.model(pixel_values=pixel_values, labels=labels).loss
        return loss


def examples(rows: int) -> dict[str, Tensor]:
    return {
        "pixel_values": torch.randn(rows, 3, PIXELS, PIXELS),
        "labels": torch.randint(CLASSES, (rows,)),
    }


def write_run(folder: Path, workload: str) -> Path:
    """Writes the program, random images, and a run file with the same optimizer as PyTorch's."""
    build, batch = WORKLOADS[workload]
    program = torch.export.export(WithLoss(build()).train(), (), examples(batch))
    torch.export.save(program, folder / "model.pt2")
    save_file(examples((WARMUP + STEPS) * batch), folder / "train.safetensors")
    (folder / "run.toml").write_text(f"""\
model.path = "model.pt2"
data.train = ["train.safetensors"]
train = {{ steps = {WARMUP + STEPS}, batch = {batch}, microbatches = 1, device = "cpu" }}
optim = {{ lr = 3e-4, betas = [0.9, 0.999], weight_decay = 0.01, clip_norm = 1.0 }}
""")
    return folder / "run.toml"


def weft_step_seconds(weft: Path, run_file: Path, dtype: str) -> float:
    with tempfile.TemporaryDirectory(prefix="weft-benchmark-") as out:
        flags = [f"--train.dtype={dtype}", f"--output.dir={out}"]
        subprocess.run([weft, "train", run_file, *flags], check=True, stdout=subprocess.DEVNULL)
        lines = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    times: list[float] = [line["step_ms"] / 1000 for line in lines if "step_ms" in line]
    return statistics.median(times[WARMUP:])


def torch_step_seconds(workload: str, dtype: str, order: torch.memory_format) -> float:
    build, batch = WORKLOADS[workload]
    model = WithLoss(build()).train().to(memory_format=order)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    times = []
    for _ in range(WARMUP + STEPS):
        data = examples(batch)
        data["pixel_values"] = data["pixel_values"].contiguous(memory_format=order)
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(**data)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARMUP:])


def table_row(weft: Path, run_file: Path, workload: str, dtype: str, rounds: int) -> str:
    orders = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
    seconds: dict[str, list[float]] = {runner: [] for runner in [*orders, "weft"]}
    for _, (runner, times) in itertools.product(range(rounds), seconds.items()):
        times.append(
            torch_step_seconds(workload, dtype, orders[runner])
            if runner in orders
            else weft_step_seconds(weft, run_file, dtype)
        )
    rates = {name: WORKLOADS[workload][1] / statistics.median(s) for name, s in seconds.items()}
    best = max(orders, key=rates.__getitem__)
    ours, theirs = rates["weft"], rates[best]
    return f"| {workload} | {dtype} | {ours:.1f} | {theirs:.1f}, {best} | {ours / theirs:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path, help="the binary to time")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(f"{torch.get_num_threads()} cores; PyTorch {torch.__version__}.\n")
    print("| Workload | Type | Weft images/s | PyTorch images/s | Ratio |\n|---|---|---|---|---|")
    for workload in args.workloads:
        with tempfile.TemporaryDirectory(prefix="weft-benchmark-") as folder:
            run_file = write_run(Path(folder), workload)
            for dtype in ("float32", "bfloat16"):
                print(table_row(args.weft, run_file, workload, dtype, args.rounds), flush=True)


if __name__ == "__main__":
    main()
