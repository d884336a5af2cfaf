#!/usr/bin/env python3
"""Export the programs that importer_test.cc reads, into this folder.

Each archive has an extra file, `expected.json`, with its arguments and what PyTorch makes of them
in float64: the loss, and the state_dict after one step of SGD at rate 1.
"""

import copy
import json
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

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


class Teacher(nn.Module):
    """Stops gradients in the two ways that run_decompositions() erases."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Tensor:
        y = self.layer(x)
        with torch.no_grad():
            target = self.layer(x * 2).exp()
        return scored(y * target, y + (y.round() - y).detach())


class ReturnsItself(nn.Module):
    """Has ops that return their very operand."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))

    def forward(self, x: Tensor) -> Tensor:
        y = x * self.weight
        nn.functional.dropout(y, 0.0).add_(1)
        with torch.no_grad():
            same = y.to(y.dtype)
        return scored(y, same.sin())


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> Tensor:
        return -gradients[0]


class StraightThrough(Reversal):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return x.round()


class Sine(Reversal):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return x.sin()


class LostGradients(nn.Module):
    def __init__(self, reentrant: bool = False) -> None:
        super().__init__()
        self.layer, self.reentrant = nn.Linear(4, 4), reentrant

    def forward(self, x: Tensor) -> Tensor:
        y = checkpoint(self.layer, x, use_reentrant=True) if self.reentrant else self.layer(x)
        with torch.no_grad():
            y.clamp_(-1, 1)
        applied = [f.apply(y) for f in (Reversal, StraightThrough, Sine)]
        return scored(*applied, y.floor())


class Lookups(nn.Module):
    """Makes indices from its arguments. Its head is tied to a table."""

    def __init__(self, positions: int = 2) -> None:
        super().__init__()
        self.small, self.large = nn.Embedding(3, 4), nn.Embedding(9, 4)
        self.positions = nn.Embedding(positions, 4)
        self.head = nn.Linear(4, 9, bias=False)
        self.head.weight = self.large.weight

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        hashes = ids[:, 1] * 300_000_000 % 3
        rows = self.small(ids[:, 0]) + self.large(ids[:, 1] + 1) + self.small.weight[hashes]
        logits = self.head(rows[:, None] + self.positions(torch.arange(2)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=255)


class IgnoresMask(Lookups):
    def forward(self, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(ids, labels)


def record_mistakes(x: dict[str, Tensor]) -> None:
    """Programs that are only opened, or given data to check."""
    export = torch.export.export
    save("functions", export(LostGradients(), (), x))
    save("functions_strict", export(LostGradients(), (), x, strict=True))
    save("functions_decomposed", export(LostGradients(), (), x).run_decompositions())
    save("reentrant", export(LostGradients(reentrant=True), (), x))

    ids, mask, labels = (torch.zeros(2, 2, dtype=torch.int64) for _ in range(3))
    save("lookups", export(Lookups(), (ids, labels)))
    save("lookups_too_long", export(Lookups(positions=1), (ids, labels)))
    save("lookups_one_tensor", export(Lookups(), (ids, ids)), keep_examples=True)
    save("lookups_unread", export(IgnoresMask(), (ids, mask, labels)), keep_examples=True)
    with torch.device("meta"):
        save("lookups_meta", export(Lookups(), (ids.to("meta"), labels.to("meta"))))

    module = Weights()
    module.second.weight = nn.Parameter(module.first.weight.t())
    save("weights_overlapping", export(module, (), x))
    module = Weights()
    module.calls.fill_(2**24 + 1)
    save("weights_large_integer", export(module, (), x))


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


def save(
    name: str,
    program: torch.export.ExportedProgram,
    expected: str = "{}",
    keep_examples: bool = False,
) -> None:
    if not keep_examples:
        program.example_inputs = None
    kept = ("val", "nn_module_stack", "torch_fn", "source_fn_stack", "stack_trace")
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else []:
            node.meta = {key: node.meta[key] for key in kept if key in node.meta}
            if trace := node.meta.get("stack_trace"):  # Without this machine's folders.
                node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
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
    record("teacher_decomposed", Teacher(), x, decompose=True)
    record("returns_itself", ReturnsItself(), x)
    record_mistakes(x)
