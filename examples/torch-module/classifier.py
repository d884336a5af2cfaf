"""A PyTorch model of your own, trained by Weft. In this folder:

python classifier.py export    # writes model.pt2 and its data
weft train run.toml
python classifier.py check     # loads the trained weights back
"""

import sys

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

BATCH = 64  # As in run.toml.


class BarClassifier(nn.Module):  # type: ignore[misc]
    """Says whether a noisy image holds a horizontal bar or a vertical one."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()
        )
        self.head = nn.Linear(8, 2)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.features(images)), labels)


def examples(count: int) -> dict[str, Tensor]:
    images, labels = torch.randn(count, 1, 12, 12), torch.randint(2, (count,))
    images[torch.arange(count), 0, torch.randint(1, 11, (count,))] += 3
    images[labels == 1] = images[labels == 1].mT
    return {"images": images, "labels": labels}


if __name__ == "__main__":
    model = BarClassifier()
    if sys.argv[1:] == ["export"]:
        torch.export.save(torch.export.export(model, (), examples(BATCH)), "model.pt2")
        save_file(examples(4096), "bars.safetensors")
    else:
        model.load_state_dict(load_file("runs/run/model/model.safetensors"))
        print(f"the loss on new examples is {model.eval()(**examples(1024)).item():.4f}")
