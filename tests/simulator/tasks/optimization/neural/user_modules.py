"""Modules as users write them, for `model=FILE.py:Class`."""

import torch
from torch import nn


class Net(nn.Module):
    """Has dropout and batch norm, and calls `view`, which channels-last tensors reject."""

    def __init__(self, outputs):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(1, 2, 5), nn.BatchNorm2d(2)
        self.output = nn.LazyLinear(outputs)

    def forward(self, images):
        hidden = self.norm(self.convolution(images)).relu()
        hidden = nn.functional.dropout(hidden, 0.3, self.training)
        return self.output(hidden.view(len(hidden), -1))


class NeedsWidth(nn.Linear):
    def __init__(self, width):
        super().__init__(width, 3)


class Branching(nn.Linear):
    """Branches on its data, which `vmap` cannot run."""

    def forward(self, rows):
        return super().forward(rows if rows.sum() > 0 else -rows)


class RunningMean(nn.Linear):
    """Replaces one buffer in `forward`, and has another that is constant and not finite."""

    def __init__(self):
        super().__init__(144, 3)
        self.register_buffer("mean", torch.zeros(144))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, rows):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * rows.mean(dim=0)
        return super().forward(torch.maximum(rows - self.mean, self.floor))
