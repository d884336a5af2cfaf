"""Times a mixture of experts: Weft on one rank and at ep = 2, and `transformers`.

    python benchmarks/experts.py bazel-bin/trainer/weft

The Python must have transformers. Each run is a process of its own, with two threads in all.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

from compare import DTYPES, Result, Workload, markdown, median, output_of, run_weft

THREADS = 2
WORK = Workload(
    config={
        "model_type": "qwen3_moe",
        "vocab_size": 8192,
        "hidden_size": 512,
        "moe_intermediate_size": 256,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "norm_topk_prob": True,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 64,
        "max_position_embeddings": 256,
        "tie_word_embeddings": False,
    },
    batch=8,
    seq_len=256,
    microbatches=1,
    warmup=2,
    steps=4,
)
LAYOUTS = {
    "one rank": [f"--train.threads={THREADS}"],
    "ep = 2": [f"--train.threads={THREADS // 2}", "--parallel.dp=2", "--parallel.ep=2"],
}
# The third, batched_mm, copies an expert's weights for each choice: 12 GiB a layer here.
IMPLEMENTATIONS = ["grouped_mm", "eager"]


def train_with_transformers(dtype: str, implementation: str) -> Result:
    from transformers_train import model_of, train

    return train(model_of(WORK, experts_implementation=implementation), WORK, dtype, THREADS)


def table_rows(weft: Path, dtype: str, rounds: int) -> list[dict[str, str]]:
    runs: dict[str, list[Result]] = defaultdict(list)
    for _ in range(rounds):
        for name in IMPLEMENTATIONS:
            output = output_of(sys.executable, __file__, weft, "--dtypes", dtype, "--peer", name)
            runs[name].append(Result(**json.loads(output.splitlines()[-1])))
        for name, flags in LAYOUTS.items():
            runs[name].append(run_weft(weft, WORK, [*flags, f"--train.dtype={dtype}"]))
    medians = {name: median(results) for name, results in runs.items()}
    best = max(medians[name].tokens_per_s for name in IMPLEMENTATIONS)
    return [
        {
            "Type": dtype,
            "Run": f"{'Weft' if name in LAYOUTS else 'transformers'}, {name}",
            "Tokens/s": f"{result.tokens_per_s:,.0f}",
            "Ratio": f"{result.tokens_per_s / best:.2f}",
            "MiB": f"{result.peak_mib:,.0f}",
        }
        for name, result in medians.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--peer", choices=IMPLEMENTATIONS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(vars(train_with_transformers(args.dtypes[0], args.peer))))
    else:
        tables = [table_rows(args.weft.resolve(), x, args.rounds) for x in args.dtypes]
        print(markdown([row for table in tables for row in table]))


if __name__ == "__main__":
    main()
