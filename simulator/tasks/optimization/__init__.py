"""Minimising a mean loss over rows partitioned among the players. See docs/optimization.md."""

from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.layout import Layout, get_tensor_slices, split_tensors
from simulator.tasks.optimization.local_training import LocalTraining
from simulator.tasks.optimization.neural.models import CNN, MLP
from simulator.tasks.optimization.neural.objective import Standardization
from simulator.tasks.optimization.neural.problem import create_trained_module
from simulator.tasks.optimization.objectives import (
    LinearLoss,
    Logistic,
    Objective,
    Softmax,
    Squared,
)
from simulator.tasks.optimization.shard import Shard, TrainingData
from simulator.tasks.optimization.shards import Shards, solve_pooled_model
from simulator.tasks.optimization.task import Optimization, OptimizationView

__all__ = [
    "CNN",
    "MLP",
    "Basis",
    "Layout",
    "LinearLoss",
    "LocalTraining",
    "Logistic",
    "Objective",
    "Optimization",
    "OptimizationView",
    "Shard",
    "Shards",
    "Softmax",
    "Squared",
    "Standardization",
    "TrainingData",
    "create_trained_module",
    "get_tensor_slices",
    "solve_pooled_model",
    "split_tensors",
]
