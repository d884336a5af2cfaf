#!/usr/bin/env python3
"""Exports a `transformers` model as a program for `weft train`, without reading its weights.

  python tools/export_transformers.py google/vit-base-patch16-224 --out=vit.pt2 --batch=32 \\
      --task=ImageClassification

In the run file, name the result as model.path and the same model as model.weights.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import safe_open
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.initialization import no_init_weights

TASKS = ["CausalLM", "MaskedLM", "Seq2SeqLM", "SequenceClassification", "TokenClassification",
         "ImageClassification"]  # fmt: skip


class WithLoss(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **arguments: torch.Tensor) -> torch.Tensor:
        return self.model(**arguments).loss


def example_batch(args: argparse.Namespace, config: Any) -> dict[str, torch.Tensor]:
    def integers(*shape: int) -> torch.Tensor:
        return torch.ones(args.batch, *shape, dtype=torch.long)

    if args.task == "ImageClassification":
        side = getattr(config, "image_size", 224)
        pixels = torch.zeros(args.batch, config.num_channels, side, side)
        return {"pixel_values": pixels, "labels": integers()}
    labels = integers() if args.task == "SequenceClassification" else integers(args.seq_len)
    batch = {"input_ids": integers(args.seq_len), "labels": labels}
    # Padding on the right changes nothing for a causal model.
    return batch if args.task == "CausalLM" else batch | {"attention_mask": integers(args.seq_len)}


def stored_names(model: Any, folder: Path) -> dict[str, str]:
    """The name in the folder's files of each tensor that they have in the model's shape."""
    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    state, prefix, names = model.state_dict(), model.base_model_prefix, {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for stored in file.keys():  # noqa: SIM118
                name, converted = loading.rename_source_key(
                    stored, renamings, converters, prefix, state
                )
                if converted:
                    raise SystemExit(
                        f"{stored} is converted as it loads; export from_pretrained's model"
                    )
                if name in state and list(state[name].shape) == file.get_slice(stored).get_shape():
                    names[name] = stored
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--batch", type=int, required=True, help="of a whole step, on all ranks")
    parser.add_argument("--seq_len", type=int, default=256)
    parser.add_argument("--task", choices=TASKS, default="CausalLM")
    parser.add_argument("--num_labels", type=int, help="for a new head, which starts at random")
    args = parser.parse_args()

    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(
            snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors"])
        )
    config = transformers.AutoConfig.from_pretrained(folder)
    config.use_cache = False
    if args.num_labels:
        config.num_labels = args.num_labels
    # Tracing does not notice an index past the end of a table of positions.
    positions = getattr(config, "max_position_embeddings", args.seq_len)
    if args.seq_len > positions and not getattr(config, "rope_parameters", None):
        parser.error(f"{args.model} has {positions} positions; give --seq_len={positions} or less")
    torch.manual_seed(0)  # Exporting again gives the same new head, so a run can resume.
    with no_init_weights():  # Memory that is never written is never taken.
        model = getattr(transformers, f"AutoModelFor{args.task}").from_config(
            config, dtype=torch.float32
        )
    model.tie_weights()

    # The tensors that the folder lacks, such as a new head's, get their first values here.
    names, state = stored_names(model, folder), model.state_dict()
    stored_as = {state[name].data_ptr(): stored for name, stored in names.items()}
    for module in model.modules():
        if any(p.data_ptr() not in stored_as for p in module.parameters(recurse=False)):
            model._init_weights(module)

    wrapped = WithLoss(model).train()
    for module in model.modules():
        # In training it draws whether to skip each layer, which torch.export cannot trace.
        if hasattr(module, "layerdrop"):
            print(f"{type(module).__name__} will skip no layer, and drop none of its embeddings")
            module.training = False
    program = torch.export.export(wrapped, (), example_batch(args, config))
    program.example_inputs = None
    renamed: dict[str, str] = {}
    empty: dict[int, torch.Tensor] = {}  # Tied weights stay one tensor.
    for name, tensor in program.state_dict.items():
        if (place := tensor.data_ptr()) in stored_as and tensor.is_floating_point():
            renamed[name] = stored_as[place]
            hollow = tensor.detach().to("meta")
            if isinstance(tensor, torch.nn.Parameter):
                hollow = torch.nn.Parameter(hollow, tensor.requires_grad)
            program.state_dict[name] = empty.setdefault(place, hollow)
    torch.export.save(program, args.out, extra_files={"stored_names.json": json.dumps(renamed)})
    if not empty:
        print(f"{args.model} has no model*.safetensors that fit, so all weights are random")
    print(f"In the run file, set model.path = '{args.out}' and train.batch = {args.batch}")
    if empty:
        print(f"It takes {len(empty)} tensors from model.weights = '{args.model}'")


if __name__ == "__main__":
    main()
