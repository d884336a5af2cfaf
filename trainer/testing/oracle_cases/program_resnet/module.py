"""transformers' ResNet: strided convolutions, a max pool, batch norms and projected shortcuts."""

import torch
import transformers


class WithLoss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.model(pixel_values=pixel_values, labels=labels).loss
        return loss


def build() -> torch.nn.Module:
    config = transformers.ResNetConfig(
        layer_type="basic", embedding_size=4, hidden_sizes=[4, 6], depths=[1, 2], num_labels=5
    )
    return WithLoss(transformers.ResNetForImageClassification(config))


def examples(rows: int) -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(rows, 3, 14, 12), "labels": torch.randint(5, (rows,))}
