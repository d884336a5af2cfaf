#!/usr/bin/env python3
"""Export the programs that importer_test.cc reads, into this folder.

Each archive has an extra file, `expected.json`, with its arguments and what PyTorch makes of them
in float64: the loss, and the state_dict after one step of SGD at rate 1.
"""

import copy
import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

HERE = Path(__file__).parent


def scored(*tensors: Tensor) -> Tensor:
    """A loss to which every element matters, and in its own way."""
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    return (flat * torch.arange(1, len(flat) + 1, dtype=flat.dtype).sin()).sum()


class Aliasing(nn.Module):
    """Writes through views, and to tensors that only look like views."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 4))

    def forward(self, x: Tensor) -> Tensor:
        base = x + self.weight
        column, flat = base[:, 1], base.view(-1)
        base.t()[0].mul_(2)
        flat[::5] += self.weight[2, :3]
        copied = base.t().reshape(-1).add_(7)
        dense = base.t().contiguous().neg_()
        base.contiguous().to(base.dtype).unsqueeze(0)[0, 2] = 3
        base.detach()[1].add_(self.weight[0].detach())
        mask = x > 0
        mask &= base < 1
        with torch.no_grad():
            base[0, :2] *= 0.5
            unseen = base[2], base.exp()
        return scored(base, column, copied, dense, mask * self.weight, *unseen)


class Weights(nn.Module):
    """Has tied, frozen and strided weights, and buffers of every kind."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.strided = nn.Parameter(torch.randn(5, 6).t()[1:5, 2:])
        self.average = nn.Buffer(torch.randn(4))
        self.calls = nn.Buffer(torch.tensor(41))
        self.fixed = nn.Buffer(torch.randn(3).half().float())
        self.private = nn.Buffer(torch.tensor([True, False, True]), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.second(self.first(x).tanh())
        with torch.no_grad():
            self.average.mul_(0.9).add_(hidden.mean(0), alpha=0.1)
            self.calls += 1
        y = (hidden - self.average) @ self.strided * self.fixed * self.private
        return scored(y * torch.tensor([1.0, 2.0, 4.0])), torch.special.bessel_j0(y)


class Refused(nn.Module):
    class Odd(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return torch.special.bessel_j0(x) + torch.fft.fft(x).abs()

    class Selective(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return x.masked_select(x > 0).exp().mean() * x[0, 0].item()

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))
        self.layers = nn.Sequential(self.Odd(), self.Odd(), self.Selective())

    def forward(self, x: Tensor) -> Tensor:
        loss: Tensor = self.layers(x * self.weight)
        return loss


def expectations(module: nn.Module, arguments: dict[str, Tensor]) -> str:
    module = copy.deepcopy(module).double()
    outputs = module(
        **{n: t.double() if t.is_floating_point() else t for n, t in arguments.items()}
    )
    loss = outputs[0] if isinstance(outputs, tuple) else outputs
    if loss.requires_grad:
        loss.backward()
        torch.optim.SGD(module.parameters(), lr=1).step()

    def listed(tensors: dict[str, Tensor]) -> dict[str, list[float]]:
        return {name: t.double().flatten().tolist() for name, t in tensors.items()}

    state = listed(module.state_dict())
    return json.dumps({"arguments": listed(arguments), "loss": loss.item(), "state": state})


def save(name: str, program: torch.export.ExportedProgram, expected: str) -> None:
    program.example_inputs = None
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else []:
            node.meta = {
                key: node.meta[key] for key in ("val", "nn_module_stack") if key in node.meta
            }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pt2"
        torch.export.save(program, path, extra_files={"expected.json": expected})
        with zipfile.ZipFile(path) as saved, zipfile.ZipFile(HERE / f"{name}.pt2", "w") as small:
            for entry in saved.infolist():
                # The graph is large but repetitive. Weights stay as PyTorch stores them.
                method = (
                    zipfile.ZIP_DEFLATED if entry.filename.endswith(".json") else zipfile.ZIP_STORED
                )
                small.writestr(entry, saved.read(entry), method)


def record(
    name: str, module: nn.Module, arguments: dict[str, Tensor], decompose: bool = False, **how: Any
) -> None:
    expected = expectations(module, arguments)
    program = torch.export.export(copy.deepcopy(module), (), arguments, **how)
    if decompose:
        program = program.run_decompositions()
    save(name, program, expected)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = {"x": torch.randn(3, 4)}
    record("aliasing", Aliasing(), x)
    record("weights", Weights(), x)
    record("weights_decomposed", Weights(), x, decompose=True)
    record("weights_dynamic", Weights(), x, dynamic_shapes={"x": {0: torch.export.Dim.AUTO}})
    record("refused", Refused(), x)
