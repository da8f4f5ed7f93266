"""What is minimised: a mean loss over rows. The task adds the penalty (l2/2)·‖weights‖²."""

from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Part
from simulator.tasks.optimization.layout import Layout

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Features: TypeAlias = "Array | csr_array"


class Objective(Part):
    """Any model and loss, as functions of one flat vector of parameters, all of them penalised.

    >>> from simulator import run
    >>> class Constant(Objective):
    ...     def start(self, features, classes):
    ...         return np.zeros(1)
    ...
    ...     def loss(self, x, features, targets):
    ...         return np.mean((x - targets) ** 2) / 2
    ...
    ...     def gradient(self, x, features, targets):
    ...         return x - targets.mean()
    >>> data = np.zeros((3, 1)), np.array([1.0, 1.5, 3.5])
    >>> run("gd", data=data, loss=Constant, l2=0, players=1, step=1, rounds=1).output["weights"]
    array([2.])
    """

    kind: ClassVar[str] = "objective"
    # The targets it takes: the numbers as they are, −1 and +1, or classes numbered from 0.
    labels: ClassVar[Literal["numbers", "signs", "classes"]] = "numbers"

    def start(self, features: int, classes: int) -> Array:
        """Return the initial model, which fixes d. It is public, so every call must agree.

        Args:
            features: The number of features.
            classes: The number of classes; 0 if `labels` is "numbers".
        """
        return np.zeros(features + 1)

    def get_layout(self, features: int, classes: int) -> Layout:
        """Return the name and shape of each tensor in the model. Arguments are as for `start`."""
        return (("weights", (np.size(self.start(features, classes)),)),)

    def loss(self, x: Array, features: Features, targets: Array) -> float:
        """Return the mean loss of a model on some rows, without the penalty.

        Args:
            x: The model, a vector of d numbers.
            features: An array or a SciPy CSR matrix with at least one row.
            targets: A value per row, in the form that `labels` names.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss(x, features, targets)")

    def gradient(self, x: Array, features: Features, targets: Array) -> Array:
        """Return the gradient of `loss` in `x`, as d numbers. Arguments are as for `loss`."""
        raise NotImplementedError(
            f"{type(self).__name__} must define gradient(x, features, targets)"
        )

    def predict(self, x: Array, features: Features) -> Array | None:
        """Return each row's label, in the form of `labels`, if the model has an accuracy."""
        return None


class LinearLoss(Objective):
    """A convex loss of the score w·features + b. The model is (w, b), and b is not penalised.

    With `labels = "classes"` a row has one score per class, and the model one (w, b) after another.

    >>> Squared().loss(np.array([2.0, 1.0]), np.array([[3.0]]), np.array([5.0]))
    2.0
    """

    # A bound on the loss's second derivative in the scores. Default steps rest on it.
    curvature: ClassVar[float] = 1.0
    # The second derivative falls far below that bound as the fit improves, so steps may be larger.
    saturates: ClassVar[bool] = False

    def values(self, scores: Array, targets: Array) -> Array:
        """Return the loss of each row.

        Args:
            scores: w·features + b for each row; with classes, a column per class.
            targets: A value per row, in the form that `labels` names.
        """
        raise NotImplementedError(f"{type(self).__name__} must define values(scores, targets)")

    def slopes(self, scores: Array, targets: Array) -> Array:
        """Return the derivative of each row's loss in its scores, in the shape of `scores`."""
        raise NotImplementedError(f"{type(self).__name__} must define slopes(scores, targets)")

    def compute_second_derivatives(self, scores: Array, targets: Array) -> Array:
        """Second derivatives: a number per row, or a matrix with classes. By default, numerical."""
        finite_difference_step = 1e-5
        columns = [
            (self.slopes(scores + shift, targets) - self.slopes(scores - shift, targets))
            / (2 * finite_difference_step)
            for shift in finite_difference_step * np.eye(scores[0].size)
        ]
        return np.stack(columns, axis=-1)

    def start(self, features: int, classes: int) -> Array:
        return np.zeros((classes if self.labels == "classes" else 1) * (features + 1))

    def get_layout(self, features: int, classes: int) -> Layout:
        if self.labels == "classes":
            return (("coefficients", (classes, features + 1)),)
        return ("weights", (features,)), ("intercept", (1,))

    def compute_scores(self, x: Array, features: Features) -> Array:
        model = x.reshape(-1, features.shape[1] + 1).T if self.labels == "classes" else x
        return np.asarray(features @ model[:-1] + model[-1])

    def loss(self, x: Array, features: Features, targets: Array) -> float:
        return float(self.values(self.compute_scores(x, features), targets).mean())

    def gradient(self, x: Array, features: Features, targets: Array) -> Array:
        slopes = self.slopes(self.compute_scores(x, features), targets) / len(targets)
        return np.concatenate([features.T @ slopes, slopes.sum(axis=0, keepdims=True)]).T.ravel()

    def predict(self, x: Array, features: Features) -> Array | None:
        return self.predict_labels(self.compute_scores(x, features))

    def predict_labels(self, scores: Array) -> Array | None:
        """Return each row's label for its scores, or None if the targets are numbers."""
        if self.labels == "numbers":
            return None
        return np.where(scores > 0, 1.0, -1.0) if self.labels == "signs" else scores.argmax(axis=1)


class Squared(LinearLoss):
    """Least squares: half the squared error, ½(z − y)²."""

    labels = "numbers"

    def values(self, scores: Array, targets: Array) -> Array:
        return np.asarray(0.5 * (scores - targets) ** 2)

    def slopes(self, scores: Array, targets: Array) -> Array:
        return np.asarray(scores - targets)

    def compute_second_derivatives(self, scores: Array, targets: Array) -> Array:
        return np.ones(len(scores))


class Logistic(LinearLoss):
    """Logistic regression: ln(1 + exp(−yz)), where the larger of two labels is y = +1."""

    labels = "signs"
    curvature = 0.25
    saturates = True

    def values(self, scores: Array, targets: Array) -> Array:
        margins = targets * scores
        return np.asarray(np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0))

    def slopes(self, scores: Array, targets: Array) -> Array:
        return np.asarray(-targets * np.exp(-np.logaddexp(0, targets * scores)))

    def compute_second_derivatives(self, scores: Array, targets: Array) -> Array:
        tail = np.exp(-np.abs(scores))
        return np.asarray(tail / (1 + tail) ** 2)


class Softmax(LinearLoss):
    """Softmax regression for any number of classes: ln Σ_c exp(z_c) − z_y."""

    labels = "classes"
    curvature = 0.5
    saturates = True

    def values(self, scores: Array, targets: Array) -> Array:
        shifted = scores - scores.max(axis=1, keepdims=True)
        target_scores = shifted[np.arange(len(scores)), targets.astype(int)]
        return np.asarray(np.log(np.exp(shifted).sum(axis=1)) - target_scores)

    def slopes(self, scores: Array, targets: Array) -> Array:
        return np.asarray(
            _compute_probabilities(scores) - (targets[:, None] == np.arange(scores.shape[1]))
        )

    def compute_second_derivatives(self, scores: Array, targets: Array) -> Array:
        probabilities = _compute_probabilities(scores)
        return np.asarray(
            probabilities[:, :, None] * (np.eye(scores.shape[1]) - probabilities[:, None])
        )


def _compute_probabilities(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
