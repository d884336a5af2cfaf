#!/usr/bin/env python3
"""Exports a tiny module, trains it with PyTorch in float64, and records what Weft must reproduce.

  python tools/make_program_case.py trainer/testing/oracle_cases/NAME

That folder's module.py defines build(), a module that returns its loss, and examples(rows), a
tensor for each argument of forward. The rest of the case is written beside it.
"""

import json
import runpy
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from make_case import OPTIM, learning_rate
from safetensors.torch import save_file

STEPS, BATCH = 6, 12
Tensors = dict[str, torch.Tensor]


def float_state(module: torch.nn.Module) -> Tensors:
    """Parameters, each once, and the buffers that a state_dict holds."""
    kept = module.state_dict()
    buffers = {name: b for name, b in module.named_buffers() if name in kept}
    tensors = dict(module.named_parameters()) | buffers
    return {
        n: t.detach().float().contiguous().clone()
        for n, t in tensors.items()
        if t.is_floating_point()
    }


def save(program: Any, path: Path, extra_files: dict[str, str] | None = None) -> None:
    """As torch.export.save, but small enough to commit."""
    program.example_inputs = None
    for part in program.graph_module.modules():  # Stack traces hold this machine's paths.
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else []:
            node.meta.pop("stack_trace", None)
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, saved := Path(folder) / "model.pt2", extra_files=extra_files)
        with zipfile.ZipFile(saved) as large, zipfile.ZipFile(path, "w") as small:
            for entry in large.infolist():
                method = (
                    zipfile.ZIP_DEFLATED if entry.filename.endswith(".json") else zipfile.ZIP_STORED
                )
                small.writestr(entry, large.read(entry), method)


def train(module: torch.nn.Module, data: Tensors) -> list[dict[str, float]]:
    params = [p for p in module.double().parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in params if p.dim() >= 2], "weight_decay": OPTIM["weight_decay"]},
        {"params": [p for p in params if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=OPTIM["betas"], eps=OPTIM["eps"])
    log = []
    for step in range(1, STEPS + 1):
        batch = {name: t[(step - 1) * BATCH : step * BATCH] for name, t in data.items()}
        loss = module(
            **{name: t.double() if t.is_floating_point() else t for name, t in batch.items()}
        )
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(params, OPTIM["clip_norm"])
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, STEPS)
        optimizer.step()
        optimizer.zero_grad()
        log.append({"step": step, "loss": loss.item(), "grad_norm": norm.item()})
    return log


def record(case: Path) -> None:
    torch.manual_seed(0)
    source = runpy.run_path(str(case / "module.py"))
    module, data = source["build"]().train(), source["examples"](STEPS * BATCH)
    with torch.no_grad():  # No weight stays at 0 or 1, where a wrong formula could hide.
        for p in module.parameters():
            p.add_(torch.randn_like(p) * 0.1)
    (case / "model").mkdir(exist_ok=True)
    save_file(float_state(module), case / "model/model.safetensors")
    save_file(data, case / "train.safetensors")
    batch = {name: t[:BATCH].clone() for name, t in data.items()}
    save(torch.export.export(module, (), batch), case / "model.pt2")
    (case / "run.toml").write_text(
        '[model]\npath = "model.pt2"\n\n[data]\ntrain = ["train.safetensors"]\nshuffle = false\n\n'
        f'[train]\nsteps = {STEPS}\nbatch = {BATCH}\ndtype = "float32"\n\n[optim]\n'
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in OPTIM.items())
    )
    (case / "expected.json").write_text(json.dumps(train(module, data), indent=1) + "\n")
    save_file(float_state(module), case / "final.safetensors")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        record(Path(folder))
