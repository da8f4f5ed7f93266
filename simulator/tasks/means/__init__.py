"""Tasks in which each player holds a vector, and the referee estimates a mean."""

from simulator.tasks.means.base import VectorView
from simulator.tasks.means.normal_mean import NormalMeanEstimation, NormalMeanView
from simulator.tasks.means.sources import VectorSource
from simulator.tasks.means.task import MeanEstimation, MeanView
from simulator.tasks.means.vectors import clip_norms

__all__ = [
    "MeanEstimation",
    "MeanView",
    "NormalMeanEstimation",
    "NormalMeanView",
    "VectorSource",
    "VectorView",
    "clip_norms",
]
