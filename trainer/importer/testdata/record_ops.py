#!/usr/bin/env python3
"""Export the programs that ops_test.cc reads, into this folder.

ops.pt2 has the cases of ops.txt. It multiplies the results of case i by the argument `case_i`, so
that they are the gradient of its loss for that argument. Its `expected.json` has two numbers for
each case, from PyTorch in float64: the score of the results, and the sum of the scores of that
score's gradients.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from record_programs import save, scored
from torch import Tensor, nn
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
Tensors = dict[str, Tensor]


def operands() -> Tensors:
    shapes = {"x": [3, 4], "y": [3, 4], "v": [4], "cube": [2, 3, 4], "image": [2, 4, 5, 6]}
    floats = {name: torch.randn(shape).round(decimals=4) for name, shape in shapes.items()}
    inf, nan = torch.inf, torch.nan
    return floats | {
        "sizes": (torch.rand(3, 4) + 0.5).round(decimals=4),
        "odd": torch.tensor([[1, nan, -inf, nan], [inf, 0, 2, inf], [-0.0, 0, -1, -1]]),
        "n": torch.tensor([[3, -7, 3, 0], [5, 2, -1, 5], [-4, -4, 9, 1]]),
        "m": torch.tensor([3, -2, 1, 3]),
        "k": torch.tensor([[0, 3, 3, 1], [2, 2, 0, 2], [1, 0, 3, 2]]),
        "order": torch.tensor([2, 0, 3, 1]),
        "mask": torch.tensor([[1, 0, 0, 1], [0, 1, 1, 1], [1, 1, 0, 0]]).bool(),
    }


def has_moments(draws: Tensor, mean: float, variance: float) -> Tensor:
    """Whether both are within about six standard errors, which holds under any seed."""
    draws = draws.double()
    near_mean = (draws.mean() - mean).abs() < 0.1 * variance**0.5
    return near_mean & ((draws.var() - variance).abs() < 0.15 * variance)


def assigned(x: Tensor, subscript: Any, value: Any) -> Tensor:
    x = x.clone()
    x[subscript] = value
    return x


def written(x: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    x = x.clone()
    view(x).mul_(3)
    return x


def recurrent(kind: str, x: Tensor, **settings: Any) -> Any:
    """Runs one of PyTorch's modules, with weights that are made from `x`."""
    with torch.device("meta"), _disable_current_modes():
        module = getattr(nn, kind)(x.shape[-1], 3, **settings)
    pool = x.flatten().repeat(8) / 2
    weights = {
        name: pool[i : i + weight.numel()].view(weight.shape)
        for i, (name, weight) in enumerate(module.named_parameters())
    }
    return torch.func.functional_call(module, weights, x)


def grouped(x: Tensor, matrices: Tensor, ends: list[int]) -> Tensor:
    parts = x.tensor_split(ends[:-1])
    return torch.cat([rows @ matrix for rows, matrix in zip(parts, matrices, strict=True)])


def asserted(x: Tensor) -> Tensor:
    aten._assert_async((x < 9).all(), "large")
    torch._check(x[0, 0].item() >= 0)
    return x


def expanded(line: str) -> Iterator[str]:
    """Expands lists in braces, as a shell does."""
    if braces := re.search(r"\{(.*?)\}", line):
        for item in braces[1].split(","):
            yield from expanded(line[: braces.start()] + item + line[braces.end() :])
    else:
        yield line


def cases() -> Iterator[tuple[str, str]]:
    """What to export, and what to run for the expected numbers."""
    for line in (Path(__file__).parent / "ops.txt").read_text().splitlines():
        for case in expanded(line) if line and not line.startswith("#") else []:
            exported, _, stand_in = case.partition(" ~ ")
            parsed = ast.parse(exported, mode="eval").body
            for part in parsed.elts if isinstance(parsed, ast.Tuple) else [parsed]:
                yield ast.unparse(part), stand_in or ast.unparse(part)


def results(case: str, tensors: Tensors) -> Tensor:
    """All that the case gives, in one tensor."""
    names: dict[str, Any] = {
        n: getattr(aten, n) for n in re.findall(r"\w+", case) if hasattr(aten, n)
    }
    names |= {f.__name__: f for f in (has_moments, assigned, written, recurrent, grouped, asserted)}
    names |= {"torch": torch, "attend": aten.scaled_dot_product_attention} | tensors
    leaves = _pytree.tree_leaves(eval(case, names))
    return leaves[0] if len(leaves) == 1 else torch.cat([leaf.flatten() for leaf in leaves])


class Cases(nn.Module):
    def __init__(self, expressions: list[str]) -> None:
        super().__init__()
        self.expressions = expressions

    def forward(self, **tensors: Tensor) -> Tensor:
        terms = [
            (results(case, tensors) * tensors[f"case_{i}"]).sum()
            for i, case in enumerate(self.expressions)
        ]
        return torch.stack(terms).sum()


class RowByRow(nn.Module):
    """Indexes, scans, pads and sorts each example by itself."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 3))

    def forward(self, x: Tensor, ids: Tensor) -> Tensor:
        rows = torch.arange(len(x))
        h = x * self.table[ids]
        along = ids[..., None].expand_as(h)
        parts = [
            h[rows, ids[:, 0]],
            h[rows[:, None], ids],
            h[rows[:, None], torch.arange(4), ids % 3],
            h * (ids > 1)[rows[:, None, None], torch.arange(4)[:, None]],
            self.table.t()[:, ids].sum(0),
            h.index_put((rows, ids[:, 0]), h[:, 1]),
            assigned(h, ids > 1, 2),
            h.gather(1, along).scatter_add(1, along, h).scatter(1, along, 0.5),
            h.cumsum(1).cumprod(2).diff(dim=1).flip(1).roll(1, 2).unfold(1, 2, 1),
            nn.functional.pad(nn.functional.pad(h, [1, 2], "reflect"), [0, 1, 1, 0]),
            h.topk(2).values.sort(1).values.max(2).values,
            h.as_strided([len(x), 3, 6], [12, 3, 1]),
            nn.functional.embedding_bag(ids, self.table),
        ]
        return torch.stack([part.sin().sum() for part in parts]).sum()


def record_cases() -> None:
    tensors = operands()
    wanted = [
        t.requires_grad_() for n, t in tensors.items() if t.is_floating_point() and n != "odd"
    ]
    expected = []
    factors = {}
    for i, (case, stand_in) in enumerate(dict(cases()).items()):
        result = results(stand_in, tensors).double()
        score = scored(result)
        gradients = torch.autograd.grad(score + 0 * wanted[0].sum(), wanted, materialize_grads=True)
        slope = sum(scored(gradient).item() for gradient in gradients)
        expected.append({"case": case, "score": score.item(), "slope": slope})
        factors[f"case_{i}"] = torch.ones(result.shape)

    arguments = {name: tensor.detach() for name, tensor in tensors.items()}
    program = torch.export.export(Cases(list(dict(cases()))), (), arguments | factors)
    # As text, since JSON has no infinity.
    listed = {name: list(map(str, t.double().flatten().tolist())) for name, t in arguments.items()}
    save("ops", program, json.dumps({"arguments": listed, "cases": expected}, allow_nan=False))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    record_cases()
    batch = torch.zeros(6, 4, 3), torch.zeros(6, 4, dtype=torch.int64)
    save("row_by_row", torch.export.export(RowByRow(), batch))
