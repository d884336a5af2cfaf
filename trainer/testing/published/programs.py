"""Exports published models, fine-tunes them on two ranks, and loads the weights back into PyTorch.

    python trainer/testing/published/programs.py bazel-bin/trainer/weft

The Python must have transformers and peft. Prints a line for each check, and exits with 1 if any
fails.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[3]
LOSS_TOLERANCE = 1e-4
BATCH, SEQ_LEN, STEPS, CLASSES = 2, 24, 3, 3
LORA = ["--lora.rank=4", "--optim.lr=1e-3"]
Tensors = dict[str, torch.Tensor]

# A model, its task, and the flags of each fine-tune. Both models get a new head.
CASES = [
    ("google/vit-base-patch16-224", "ImageClassification", [["--parallel.tp=2"]]),
    (
        "distilbert/distilbert-base-uncased",
        "SequenceClassification",
        [["--parallel.dp=2", "--parallel.zero=1"], ["--parallel.tp=2", *LORA]],
    ),
]


def examples(model: str, task: str) -> Tensors:
    labels = torch.arange(BATCH) % CLASSES
    if task == "ImageClassification":
        return {"pixel_values": torch.rand(BATCH, 3, 224, 224) * 2 - 1, "labels": labels}
    texts = ["The weft is the thread that goes across the warp.", "A short one."]
    encoded = transformers.AutoTokenizer.from_pretrained(model)(
        texts, padding="max_length", max_length=SEQ_LEN, return_tensors="pt"
    )
    return {name: encoded[name] for name in ("input_ids", "attention_mask")} | {"labels": labels}


class Case:
    def __init__(self, weft: Path, model: str, task: str, folder: Path) -> None:
        self.weft, self.model, self.task, self.folder = weft, model, task, folder
        self.batch = examples(model, task)
        for name in ("train", "valid"):
            save_file(self.batch, folder / f"{name}.safetensors")
        (folder / "run.toml").write_text(
            f"model = {{path = 'model.pt2', weights = {json.dumps(model)}}}\n"
            "data = {train = 'train.safetensors', valid = 'valid.safetensors'}\n"
            f"train = {{steps = {STEPS}, batch = {BATCH}, dtype = 'float32'}}\n"
            "optim.lr = 1e-5\n"
        )
        export = [sys.executable, str(ROOT / "tools/export_transformers.py"), model]
        export += [f"--out={folder / 'model.pt2'}", f"--task={task}", f"--num_labels={CLASSES}"]
        export += [f"--batch={BATCH}", f"--seq_len={SEQ_LEN}"]
        subprocess.run(export, stdout=subprocess.DEVNULL, check=True)

    def pretrained(self) -> Any:
        return getattr(transformers, f"AutoModelFor{self.task}").from_pretrained(
            self.model, dtype=torch.float32, num_labels=CLASSES, ignore_mismatched_sizes=True
        )

    def agree(self, what: str, ours: float, model: Any) -> bool:
        theirs = model.eval()(**self.batch).loss.item()
        finding = f"{what}: {ours:.6f} against {theirs:.6f}"
        return harness.report(abs(ours - theirs) <= LOSS_TOLERANCE, finding)

    def check(self, flags: list[str]) -> bool:
        print(self.model, *flags, flush=True)
        out = Path(tempfile.mkdtemp(dir=self.folder))
        train = [str(self.weft), "train", str(self.folder / "run.toml"), f"--output.dir={out}"]
        subprocess.run([*train, *flags], stdout=subprocess.DEVNULL, check=True)
        lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        first, last = (line["valid_loss"] for line in lines if "valid_loss" in line)
        results = [harness.report(last < first, f"it learns: from {first:.6f} to {last:.6f}")]

        # Before training, all but the head is what `transformers` loads.
        model = self.pretrained()
        with_new_head = torch.export.load(self.folder / "model.pt2").state_dict
        wrapper = torch.nn.ModuleDict({"model": model})
        wrapper.load_state_dict({n: t for n, t in with_new_head.items() if not t.is_meta}, False)
        results.append(self.agree("the first weights", first, model))

        wrapper.load_state_dict(load_file(out / "model/model.safetensors"))
        results.append(self.agree("the trained weights", last, model))
        if (out / "adapter").exists():
            model = self.pretrained()
            PeftModel.from_pretrained(torch.nn.ModuleDict({"model": model}), out / "adapter")
            results.append(self.agree("the adapter in PEFT", last, model))
        return all(results)


def main() -> int:
    weft = harness.start(__doc__)
    results = []
    for model, task, fine_tunes in CASES:
        with tempfile.TemporaryDirectory(prefix="weft-published-") as folder:
            case = Case(weft, model, task, Path(folder))
            results += [case.check(flags) for flags in fine_tunes]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
