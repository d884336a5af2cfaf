#!/usr/bin/env python3
"""Export the programs that try convolution, pooling, resizing and batch norm."""

import itertools
from typing import Any

import torch
from record_programs import record, scored
from torch import Tensor, nn
from torch.nn import functional


class WithImages(nn.Module):
    """Trains a signal, an image and a volume, so that a step shows the gradients of the ops."""

    def __init__(self) -> None:
        super().__init__()
        shapes = (2, 4, 7), (2, 4, 6, 5), (1, 4, 3, 4, 3)
        self.inputs = nn.ParameterList(torch.randn(shape) for shape in shapes)

    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return scored(*self.results(*(tensor * x for tensor in self.inputs)))


class Convolutions(WithImages):
    def __init__(self) -> None:
        super().__init__()
        self.of_signals = nn.ModuleList(
            [
                nn.Conv1d(4, 3, 3, stride=2, padding=2),
                nn.Conv1d(4, 4, 4, padding="same", groups=4),
                nn.ConvTranspose1d(4, 2, 2, dilation=3, output_padding=2, padding=1),
            ]
        )
        self.of_images = nn.ModuleList(
            [
                nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=(1, 0), dilation=(2, 1), groups=2),
                nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(1, 2), bias=False),
                nn.Conv2d(4, 2, 2, padding="valid"),
                nn.Conv2d(4, 3, 1),
                nn.Conv2d(4, 3, 1, stride=2),
                nn.Conv2d(4, 2, (2, 5), stride=(2, 5)),
                nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=(1, 0), groups=2),
            ]
        )
        self.of_volumes = nn.ModuleList(
            [nn.Conv3d(4, 2, 2, padding=(1, 0, 0)), nn.ConvTranspose3d(4, 1, 2, stride=2)]
        )

    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        return [
            *(layer(signal) for layer in self.of_signals),
            *(layer(image) for layer in self.of_images),
            *(layer(volume) for layer in self.of_volumes),
            self.of_images[0](image[0]),
        ]


class Pooling(WithImages):
    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        return [
            *functional.max_pool2d(image, 3, 2, 1, ceil_mode=True, return_indices=True),
            *functional.adaptive_max_pool2d(image, (4, None), return_indices=True),
            *functional.max_pool3d(volume, 2, return_indices=True),
            functional.max_pool2d(image[0], (2, 3), 1, dilation=(3, 1)),
            functional.max_pool1d(signal, 2, ceil_mode=True),
            functional.adaptive_max_pool1d(signal, 3),
            functional.avg_pool1d(signal, 3, 2, 1, count_include_pad=False),
            functional.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(image, (2, 4), ceil_mode=True, divisor_override=3),
            functional.avg_pool3d(volume, 2, 1),
            functional.adaptive_avg_pool1d(signal, 9),
            functional.adaptive_avg_pool2d(image, (4, 2)),
            functional.adaptive_avg_pool2d(image, 1),
            functional.adaptive_avg_pool3d(volume, 2),
        ]


class Resizing(WithImages):
    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        plain: list[dict[str, Any]] = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
        smooth = [
            {"mode": mode, option: True}
            for mode in ("bilinear", "bicubic")
            for option in ("align_corners", "antialias")
        ]
        modes = [*plain, {"mode": "bilinear"}, {"mode": "bicubic"}, *smooth]
        sizes: list[dict[str, Any]] = [{"size": (2, 8)}, {"scale_factor": (1.3, 0.7)}]
        plane = image[:1, :2]
        return [
            *(functional.interpolate(plane, **a, **b) for a, b in itertools.product(modes, sizes)),
            functional.interpolate(signal, scale_factor=2),
            functional.interpolate(signal, size=4, mode="linear"),
            functional.interpolate(volume, size=(2, 5, 3), mode="trilinear"),
            functional.pixel_shuffle(image, 2),
            functional.pixel_unshuffle(image[..., :4], 2),
            functional.channel_shuffle(image, 2),
        ]


class Norms(WithImages):
    def __init__(self) -> None:
        super().__init__()
        self.twice = nn.BatchNorm1d(4, momentum=0.3)
        self.of_images = nn.ModuleList(
            [
                nn.BatchNorm2d(4),
                nn.BatchNorm2d(4, affine=False, track_running_stats=False),
                nn.BatchNorm2d(4).eval(),
                nn.InstanceNorm2d(4),
                nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
                nn.InstanceNorm2d(4, track_running_stats=True).eval(),
            ]
        )
        for tensor in self.state_dict().values():
            tensor += torch.rand(tensor.shape).to(tensor.dtype)

    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        of_images = [layer(image) for layer in self.of_images]
        return [self.twice(signal), self.twice(volume[0].flatten(1).t()), *of_images]


class Network(WithImages):
    """Has several kinds of op between its convolutions, which transposes must pass."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.gate = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.last = nn.Conv2d(6, 3, 3)
        self.norm = nn.BatchNorm2d(4)
        self.scale = nn.Parameter(torch.randn(4, 1, 1))

    def results(self, signal: Tensor, image: Tensor, volume: Tensor) -> list[Tensor]:
        x = self.norm(self.first(image)).relu_() * self.scale + image
        x = x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        x = torch.cat([x.softmax(1), x.chunk(2, 1)[1]], 1)[:, :, 1:]
        x = functional.interpolate(functional.max_pool2d(x, 2), scale_factor=2, mode="bilinear")
        return [self.last(x).flatten(2).transpose(1, 2), x.amax((2, 3))]


if __name__ == "__main__":
    torch.manual_seed(0)
    x = {"x": torch.tensor(1.5)}
    for module in Convolutions, Pooling, Resizing, Norms, Network:
        record(f"images_{module.__name__.lower()}", module(), x)
    for module in Convolutions, Pooling, Norms:
        record(f"images_{module.__name__.lower()}_decomposed", module(), x, decompose=True)
