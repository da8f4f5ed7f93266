"""The seeded networks and rows that bittally and its peers are timed on.

Every peer's environment imports this module, so it needs only NumPy and PyTorch.
"""

import time
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PLAYERS, ROWS_PER_PLAYER, PLAYERS_PER_ROUND = 200, 100, 50
SIDE, CLASSES = 28, 10
BATCH, STEP = 10, 0.05
_SIGNAL, _SCORED_ROWS = 0.25, 2000


@cache
def create_pooled_data() -> tuple[np.ndarray, np.ndarray]:
    """Return flat images, each a coarse pattern of its class plus normal noise, and the classes."""
    generator = np.random.default_rng(0)
    patterns = generator.standard_normal((CLASSES, SIDE // 4, SIDE // 4), np.float32)
    patterns = patterns.repeat(4, axis=1).repeat(4, axis=2).reshape(CLASSES, -1)
    labels = generator.integers(CLASSES, size=PLAYERS * ROWS_PER_PLAYER)
    noise = generator.standard_normal((len(labels), SIDE * SIDE), np.float32)
    return _SIGNAL * patterns[labels] + noise, labels


def get_shard(player: int) -> tuple[torch.Tensor, torch.Tensor]:
    rows = slice(player * ROWS_PER_PLAYER, (player + 1) * ROWS_PER_PLAYER)
    features, labels = create_pooled_data()
    return torch.from_numpy(features[rows]), torch.from_numpy(labels[rows])


def create_module(name: str) -> nn.Sequential:
    """Return the network `mlp` or `cnn`, with the same initial weights in every process."""
    torch.manual_seed(0)
    if name == "mlp":
        return nn.Sequential(
            *(nn.Linear(SIDE * SIDE, 200), nn.ReLU()),
            *(nn.Linear(200, 200), nn.ReLU()),
            nn.Linear(200, CLASSES),
        )
    return nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        *(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU()),
        nn.Linear(128, CLASSES),
    )


@cache
def get_process_module(name: str) -> nn.Sequential:
    """Return the module that a worker process reuses, and limit that process to one thread."""
    torch.set_num_threads(1)
    return create_module(name)


def train_epoch(module: nn.Module, player: int) -> None:
    """Take one shuffled pass over a player's rows, as a plain PyTorch loop does."""
    features, labels = get_shard(player)
    optimizer = torch.optim.SGD(module.parameters(), STEP)
    for rows in torch.randperm(ROWS_PER_PLAYER).split(BATCH):
        optimizer.zero_grad()
        functional.cross_entropy(module(features[rows]), labels[rows]).backward()
        optimizer.step()


def read_clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def compute_loss(module: nn.Module) -> float:
    features, labels = (torch.from_numpy(array[:_SCORED_ROWS]) for array in create_pooled_data())
    with torch.no_grad():
        return functional.cross_entropy(module.cpu()(features), labels).item()


def summarize_run(
    round_ends: Sequence[tuple[float, float]], module: nn.Module, version: str
) -> dict:
    """Return player updates per second, by the wall clock and by CPU time, and the final loss.

    The clocks start when the first round ends, which leaves out start-up and compilation.
    """
    rates = PLAYERS_PER_ROUND * (len(round_ends) - 1) / np.subtract(round_ends[-1], round_ends[0])
    loss = compute_loss(module)
    return {"rate": rates[0], "cpu_rate": rates[1], "quality": loss, "version": version}
