"""What the scripts that hold one Weft binary to PyTorch share: their start, and their report."""

import argparse
import warnings
from pathlib import Path

import torch
import transformers


def start(description: str) -> Path:
    """Makes PyTorch quiet and repeatable. Returns the binary that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("weft", type=Path)
    weft: Path = parser.parse_args().weft
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    return weft.resolve()


def report(holds: bool, finding: str) -> bool:
    print(f"  {'ok' if holds else 'FAILED':7} {finding}", flush=True)
    return holds
