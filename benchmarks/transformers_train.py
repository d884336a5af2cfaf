"""Times a `transformers` model with the optimizer that compare.py gives Weft."""

import resource
import statistics
import time

import torch
from compare import Result, Workload
from transformers import AutoConfig, AutoModelForCausalLM


def model_of(work: Workload, **options: str) -> torch.nn.Module:
    config = AutoConfig.for_model(**work.config, use_cache=False)
    return AutoModelForCausalLM.from_config(config, **options)


def train(model: torch.nn.Module, work: Workload, dtype: str, threads: int) -> Result:
    torch.set_num_threads(threads)
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=3e-4, fused=True)
    seconds = []
    for _ in range(work.warmup + work.steps):
        ids = torch.randint(work.config["vocab_size"], (work.batch, work.seq_len))
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    return Result(
        work.batch * work.seq_len / statistics.median(seconds[work.warmup :]),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
