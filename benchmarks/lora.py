"""Times LoRA on a model shaped like SmolLM2-135M: Weft, and `transformers` with PEFT.

    python benchmarks/lora.py bazel-bin/trainer/weft

The Python must have transformers and peft. Each side runs in a process of its own, on two threads.
"""

import argparse
import json
import sys
from pathlib import Path

from compare import DTYPES, Result, Workload, markdown, median, output_of, run_weft

RANK = 16
THREADS = 2
WORK = Workload(
    config={
        "model_type": "llama",
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
    batch=2,
    seq_len=512,
    microbatches=1,
    warmup=1,
    steps=3,
)


def train_with_peft(dtype: str) -> Result:
    from peft import LoraConfig, get_peft_model
    from transformers_train import model_of, train

    model = get_peft_model(model_of(WORK), LoraConfig(r=RANK, target_modules="all-linear"))
    return train(model, WORK, dtype, THREADS)


def table_row(weft: Path, dtype: str, rounds: int) -> dict[str, str]:
    flags = [f"--lora.rank={RANK}", f"--train.dtype={dtype}", f"--train.threads={THREADS}"]
    weft_runs, peft_runs = [], []
    for _ in range(rounds):
        output = output_of(sys.executable, __file__, weft, "--dtypes", dtype, "--peer-only")
        peft_runs.append(Result(**json.loads(output.splitlines()[-1])))
        weft_runs.append(run_weft(weft, WORK, flags))
    ours, theirs = median(weft_runs), median(peft_runs)
    return {
        "Type": dtype,
        "Weft tokens/s": f"{ours.tokens_per_s:,.0f}",
        "PEFT tokens/s": f"{theirs.tokens_per_s:,.0f}",
        "Speed ratio": f"{ours.tokens_per_s / theirs.tokens_per_s:.2f}",
        "Weft MiB": f"{ours.peak_mib:,.0f}",
        "PEFT MiB": f"{theirs.peak_mib:,.0f}",
        "Memory ratio": f"{ours.peak_mib / theirs.peak_mib:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--peer-only", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer_only:
        print(json.dumps(vars(train_with_peft(args.dtypes[0]))))
    else:
        print(markdown([table_row(args.weft.resolve(), x, args.rounds) for x in args.dtypes]))


if __name__ == "__main__":
    main()
