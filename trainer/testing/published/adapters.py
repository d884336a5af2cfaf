"""Holds Weft's LoRA to PEFT on published models, in both directions.

    python trainer/testing/published/adapters.py bazel-bin/trainer/weft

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
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[3]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOSS_TOLERANCE = 1e-4
SEQ_LEN = 64

# A model, the flags of a fine-tune in Weft, and the settings of an adapter that PEFT makes.
CASES: list[tuple[str, list[str], dict[str, Any]]] = [
    (
        SMOLLM2,
        ["--lora.dropout=0.1"],
        {"target_modules": r".*\.1\d\.mlp\..*_proj", "use_rslora": True},
    ),
    (
        "openai-community/gpt2",
        ["--lora.targets=c_attn,lm_head", "--lora.also_train=ln_f", "--lora.rslora"],
        {"target_modules": ["c_proj", "lm_head"], "modules_to_save": ["wte"]},
    ),
]

# The same for the families of mixtures. Published ones are too large, so these have random weights.
MIXTURES: list[tuple[str, list[str], dict[str, Any]]] = [
    ("qwen3_moe", ["--parallel.dp=2", "--parallel.ep=2"], {"target_modules": "all-linear"}),
    (
        "mixtral",
        ["--lora.targets=w1,w3", "--lora.also_train=gate", "--lora.rslora"],
        {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj"]},
    ),
]


def save_mixture(family: str, folder: Path) -> str:
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=24,
        moe_intermediate_size=24,
        num_hidden_layers=2,
        mlp_only_layers=[0],
        num_attention_heads=2,
        num_key_value_heads=2,
        num_local_experts=5,
        num_experts_per_tok=2,
        initializer_range=0.2,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def load(model: str | Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


class Case:
    def __init__(self, weft: Path, model: str, folder: Path) -> None:
        self.weft, self.model, self.folder = weft, model, folder
        prose = (ROOT / "docs/architecture.md").read_text()[:3000]
        ids = AutoTokenizer.from_pretrained(model)(prose).input_ids
        rows = [ids[at : at + SEQ_LEN] for at in range(0, 6 * SEQ_LEN, SEQ_LEN)]
        self.valid = torch.tensor(rows[:2])
        for name, some in (("valid", rows[:2]), ("train", rows)):
            lines = (json.dumps({"input_ids": row}) + "\n" for row in some)
            (folder / f"{name}.jsonl").write_text("".join(lines))
        (folder / "run.toml").write_text(
            f"model.path = {json.dumps(model)}\n"
            "data = {train = ['train.jsonl'], valid = ['valid.jsonl']}\n"
            f"train = {{steps = 4, batch = 2, seq_len = {SEQ_LEN}, dtype = 'float32'}}\n"
            "optim.lr = 1e-3\noutput.dir = 'out'\n"
        )

    def run(self, command: str, *flags: str) -> str:
        words = [str(self.weft), command, str(self.folder / "run.toml"), *flags]
        return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout

    def agree(self, what: str, model: Any, *flags: str) -> bool:
        ours = json.loads(self.run("eval", "--json", *flags))["valid_loss"]
        theirs = model.eval()(input_ids=self.valid, labels=self.valid).loss.item()
        agrees = bool(abs(ours - theirs) <= LOSS_TOLERANCE)
        return harness.report(agrees, f"{what}: {ours:.6f} against {theirs:.6f}")

    def check(self, flags: list[str], settings: dict[str, Any]) -> bool:
        flags = ["--lora.rank=8", *flags]
        results = [self.agree("the base", load(self.model), "--untrained")]
        self.run("train", *flags)
        adapted = PeftModel.from_pretrained(load(self.model), self.folder / "out/adapter")
        results.append(self.agree("Weft's adapter in PEFT", adapted, *flags))
        results.append(self.agree("the merged model", load(self.folder / "out/model"), *flags))

        made = get_peft_model(load(self.model), LoraConfig(r=4, lora_alpha=6, **settings))
        for weight in made.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight), alpha=0.01)
        made.save_pretrained(self.folder / "made")
        start = f"--lora.from={self.folder / 'made'}"
        results.append(self.agree("PEFT's adapter in Weft", made, "--untrained", start))
        return all(results)


def main() -> int:
    weft = harness.start(__doc__)
    results = []
    for model, flags, settings in CASES:
        print(model, flush=True)
        with tempfile.TemporaryDirectory(prefix="weft-published-") as folder:
            results.append(Case(weft, model, Path(folder)).check(flags, settings))
    for family, flags, settings in MIXTURES:
        print(family, flush=True)
        with tempfile.TemporaryDirectory(prefix="weft-published-") as folder:
            model = save_mixture(family, Path(folder) / "base")
            results.append(Case(weft, model, Path(folder)).check(flags, settings))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
