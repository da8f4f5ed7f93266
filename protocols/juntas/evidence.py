"""Diagnostics of a learnt junta, and the sample sizes that they require."""

import math
from statistics import NormalDist

import numpy as np

from protocols.juntas.goodness_of_fit import is_fit_rejected
from simulator import Array, Players
from simulator.tasks.juntas import Junta, JuntaLearningView, ParitySums


def _compute_imbalance_threshold(task: JuntaLearningView) -> float:
    """Return the level-delta threshold of `_compute_imbalance`, over all columns and k-sets."""
    from scipy.special import chdtri

    return float(chdtri(2 ** (task.k - 1), task.delta / (task.k * math.comb(task.d, task.k))))


def _compute_imbalance(table: Array, axis: int) -> float:
    """Return Pearson's statistic for the hypothesis that bit `axis` is conditionally uniform."""
    zeros, ones = np.moveaxis(table, axis, 0).astype(float)
    return float(np.sum((zeros - ones) ** 2 / np.maximum(zeros + ones, 1)))


def compute_search_samples(task: JuntaLearningView) -> int:
    """Return the sample size that detects a dependence of size eps among all k-sets."""
    z = NormalDist().inv_cdf(1 - task.delta)
    return math.ceil(((math.sqrt(_compute_imbalance_threshold(task)) + z) / task.eps) ** 2)


def compute_estimation_samples(task: JuntaLearningView) -> int:
    """Return the sample size for L1 error eps on 2^k equal cells, by a normal approximation."""
    z = NormalDist().inv_cdf(1 - task.delta)
    root = math.sqrt(2 * (2**task.k - 1) / math.pi) + z * math.sqrt(1 - 2 / math.pi)
    return math.ceil((root / task.eps) ** 2)


def attach_diagnostics(
    task: JuntaLearningView,
    players: Players,
    fit: Junta,
    search: ParitySums,
    rows: Array | None,
    counts: Array,
) -> Junta:
    """Return `fit` with its relevant columns and its caveat, and add a note for the caveat.

    Args:
        search: The parity sums from which the columns were chosen.
        rows: Some of the samples behind `search`, if players sent them whole.
        counts: The number of samples in each cell of the chosen columns.
    """
    table, threshold = counts.reshape((2,) * task.k), _compute_imbalance_threshold(task)
    relevant = [
        c for axis, c in enumerate(fit.columns) if _compute_imbalance(table, axis) > threshold
    ]
    caveat = ""
    if is_fit_rejected(fit.columns, search, rows, players.private.generator("goodness of fit")):
        caveat = f"not a junta on {task.k} columns"
        players.note(
            f"Columns outside the best {task.k} are not independent fair bits, so the source is "
            f"no {task.k}-junta and the answer describes only a part of it. Try a larger k."
        )
    elif len(relevant) < task.k and search.samples < compute_search_samples(task):
        caveat = "too few samples"
        players.note(
            f"Too few samples to tell which columns matter: {search.samples:,} were searched, "
            f"and eps={task.eps:g} can take {compute_search_samples(task):,}."
        )
    elif counts.sum() < compute_estimation_samples(task):
        caveat = "too few samples"
        players.note(
            f"Too few samples for the cells' probabilities: there are {counts.sum():,}, "
            f"and eps={task.eps:g} can take {compute_estimation_samples(task):,}."
        )
    elif len(relevant) < task.k:
        players.note(
            f"No further column matters if the source is a {task.k}-junta. A dependence among "
            f"more than {task.k} columns can go undetected here; junta-test looks for one."
        )
    return Junta(fit.columns, fit.probabilities, relevant, caveat)
