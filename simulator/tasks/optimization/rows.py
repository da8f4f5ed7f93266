"""Synthetic rows, target encoding for a loss, and the assignment of rows to players."""

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.files import Dataset
from simulator.files.columns import NumberedNames
from simulator.tasks.optimization.objectives import Logistic, Objective, Softmax, Squared

MAX_CLASSES = 1000
SYNTHETIC_CLASSES = {"numbers": 0, "signs": 2, "classes": 3}
_NUMBERED_CLASSES = ("digits", "iris", "wine")
_MAX_AMBIGUOUS_VALUES, _MIN_CLASS_SIZE = 20, 10
_NOISE_SCALE = 0.5
_STRATUM_COUNT = 10


def generate_dataset(
    row_count: int, feature_count: int, labels: str, generator: np.random.Generator
) -> Dataset:
    """Draw standard normal features, and targets from a random linear model with normal noise."""
    output_count = SYNTHETIC_CLASSES[labels] if labels == "classes" else 1
    matrix = generator.standard_normal((row_count, feature_count))
    scores = (
        matrix @ generator.standard_normal((feature_count, output_count)) / np.sqrt(feature_count)
    )
    scores += _NOISE_SCALE * (
        generator.standard_normal(output_count) + generator.standard_normal(scores.shape)
    )
    target = {
        "numbers": scores[:, 0],
        "signs": np.where(scores[:, 0] > 0, 1.0, -1.0),
        "classes": scores.argmax(axis=1).astype(float),
    }[labels]
    names = NumberedNames(range(1, feature_count + 1))
    return Dataset(matrix, names, target, "y", None, 0, np.ones(row_count, bool))


def select_default_loss(dataset: Dataset, bundled_name: str | None) -> Objective:
    """Return the loss that the target implies. Raise if it may hold classes or quantities."""
    target = dataset.target
    values, counts = np.unique(target, return_counts=True)
    if len(values) == 2:
        return Logistic()
    has_classes = bundled_name in _NUMBERED_CLASSES or dataset.summary.get("format") == "IDX"
    if has_classes or target.dtype.kind != "f":
        return Softmax()
    is_repeated = 2 < len(values) <= min(len(target) / 2, MAX_CLASSES) and not (values % 1).any()
    # Many classes are numbered from 0 or 1 and are of similar size, unlike counts or ages.
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_balanced = is_numbered and 20 * counts.min() >= counts.mean() >= _MIN_CLASS_SIZE
    if is_repeated and (len(values) <= _MAX_AMBIGUOUS_VALUES or is_balanced):
        raise InputError(
            f"The target {dataset.target_name!r} has {len(values):,} repeated integer values from "
            f"{values[0]:g} to {values[-1]:g}. Set loss=softmax if they are classes, or "
            "loss=squared if they are quantities."
        )
    return Squared()


def require_training_classes(test_dataset: Dataset, classes: Array) -> None:
    """Reject a test target that is not among `classes`, or not a number if there are none."""
    known, values = set(classes.tolist()), np.unique(test_dataset.target).tolist()
    for value in values:
        if value not in known and (known or isinstance(value, str)):
            raise InputError(
                f"test_data has the target {value!r}, which data does not have. "
                "Use the same labels in both."
            )


def get_classes(dataset: Dataset, loss: Objective) -> Array:
    """Return the sorted distinct targets, or an empty array for a regression loss."""
    name, target = dataset.target_name, dataset.target
    if loss.labels == "numbers":
        if target.dtype.kind != "f":
            raise InputError(
                f"loss={loss.get_name()} needs numbers, but the target {name!r} holds text such as "
                f"{str(target[0])!r}. Use loss=logistic or loss=softmax, or another target=."
            )
        return np.zeros(0)
    classes = np.unique(target)
    max_class_count = 2 if loss.labels == "signs" else MAX_CLASSES
    if not 2 <= len(classes) <= max_class_count:
        expected = (
            "two label values" if max_class_count == 2 else f"2 to {max_class_count:,} classes"
        )
        hint = "loss=softmax for classes or loss=squared for numbers"
        raise InputError(
            f"loss={loss.get_name()} needs {expected}, but the target {name!r} has "
            f"{len(classes):,}. "
            f"Choose another target={f', or use {hint}' if len(classes) > 1 else ''}."
        )
    return classes


def encode_targets(target: Array, classes: Array, loss: Objective) -> Array:
    """Return the targets as numbers, signs or class indices, according to `loss.labels`."""
    if loss.labels == "numbers":
        return target
    numbers = np.searchsorted(classes, target).astype(float)
    return 2 * numbers - 1 if loss.labels == "signs" else numbers


def assign_rows_evenly(ranking: Array, player_count: int) -> Array:
    """Return each row's player, splitting `ranking` into near-equal ranges, longer ones first."""
    sizes = len(ranking) // player_count + (np.arange(player_count) < len(ranking) % player_count)
    player_indices = np.empty(len(ranking), np.int64)
    player_indices[ranking] = np.repeat(np.arange(player_count), sizes)
    return player_indices


def assign_rows_by_dirichlet(
    targets: Array,
    is_numeric: bool,
    player_count: int,
    concentration: float,
    generator: np.random.Generator,
) -> Array:
    """Return each row's player. Each class, or decile of a numeric target, has its own weights."""
    if is_numeric:
        targets = np.searchsorted(
            np.quantile(targets, np.arange(1, _STRATUM_COUNT) / _STRATUM_COUNT), targets
        )
    player_indices = np.empty(len(targets), np.int64)
    for stratum in np.unique(targets):
        rows = np.flatnonzero(targets == stratum)
        weights = generator.dirichlet(np.full(player_count, concentration))
        player_indices[rows] = generator.choice(player_count, len(rows), p=weights)
    return player_indices
