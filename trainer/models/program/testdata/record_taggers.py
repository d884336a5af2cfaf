"""Records the variants of one small module for trainer/cli/program_test.cc. In this folder:

PYTHONPATH=../../../../tools python record_taggers.py
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from make_program_case import save
from safetensors.torch import save_file
from torch import Tensor, nn

WIDTH, LENGTH = 8, 4


class Tagger(nn.Module):  # type: ignore[misc]
    """Gives each token one of three classes. Its matrices lie both ways round."""

    def __init__(self, shift: int = 1, offset: float = 0.5, has_gain: bool = False) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.shift, self.has_gain = shift, has_gain
        self.embedding = nn.Embedding(32, WIDTH)
        self.up = nn.Linear(WIDTH, WIDTH)
        self.down = nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)
        self.head = nn.Linear(WIDTH, 3)
        self.register_buffer("offsets", torch.arange(WIDTH) * offset, persistent=False)
        self.register_buffer("steps", torch.zeros(()))
        if has_gain:
            self.register_buffer("gain", torch.ones(WIDTH))

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        self.steps += 1
        x = self.embedding(input_ids)
        x = x + x.roll(self.shift, 1) + self.offsets
        x = x + F.dropout(self.up(x).tanh(), 0.25) @ self.down
        x = x + F.linear(x, self.embedding.weight)[..., :WIDTH].tanh()
        logits = self.head(x * self.gain if self.has_gain else x)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def example(batch: int) -> dict[str, Tensor]:
    return {name: torch.ones(batch, LENGTH, dtype=torch.long) for name in ("input_ids", "labels")}


def record_only_head() -> None:
    """As export_transformers.py leaves a program, and the weights of a model with more classes."""
    module = Tagger()
    save_file(
        module.state_dict() | nn.ModuleDict({"head": nn.Linear(WIDTH, 5)}).state_dict(),
        "five_classes.safetensors",
    )
    program = torch.export.export(module, (), example(4))
    stored = [name for name, _ in module.named_parameters() if not name.startswith("head.")]
    for name in stored:
        program.state_dict[name] = nn.Parameter(program.state_dict[name].to("meta"))
    save(program, Path("only_head.pt2"), {"stored_names.json": json.dumps({n: n for n in stored})})


if __name__ == "__main__":
    frozen = Tagger()
    frozen.up.requires_grad_(False)
    for name, module, batch in [
        ("tagger", Tagger(), 4),
        ("larger_batch", Tagger(), 8),
        ("other_shift", Tagger(shift=2), 4),
        ("other_constant", Tagger(offset=0.25), 4),
        ("more_buffers", Tagger(has_gain=True), 4),
        ("frozen", frozen, 4),
    ]:
        save(torch.export.export(module, (), example(batch)), Path(f"{name}.pt2"))
    record_only_head()
