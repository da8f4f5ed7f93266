"""Active learning: label a pool of points with few queries about a hidden half-space."""

from simulator.tasks.active.exact_arithmetic import (
    Vector,
    compute_certain_signs,
    dot,
    homogeneous,
    round_vectors,
)
from simulator.tasks.active.rules import UNDECIDED, Labelling, Point, Region, Rule, apply_rules
from simulator.tasks.active.sources import PoolSource
from simulator.tasks.active.task import ActiveLearning, PoolView, compute_shard_sizes

__all__ = [
    "UNDECIDED",
    "ActiveLearning",
    "Labelling",
    "Point",
    "PoolSource",
    "PoolView",
    "Region",
    "Rule",
    "Vector",
    "apply_rules",
    "compute_certain_signs",
    "compute_shard_sizes",
    "dot",
    "homogeneous",
    "round_vectors",
]
