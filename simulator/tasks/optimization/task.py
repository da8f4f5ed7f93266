"""The optimisation task: what protocols know of it, and how a model is scored."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np

from simulator.arrays import Array
from simulator.config import registry
from simulator.config.settings import setting
from simulator.core.task import Metrics, Target, View
from simulator.errors import DivergenceError, InputError
from simulator.randomness import PlayerCoins
from simulator.tasks.optimization import outputs
from simulator.tasks.optimization.adversary import Adversary
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.data import OptimizationData
from simulator.tasks.optimization.layout import Layout
from simulator.tasks.optimization.neural.problem import NetworkProblem
from simulator.tasks.optimization.neural.shards import NetworkShards
from simulator.tasks.optimization.objectives import LinearLoss, Objective
from simulator.tasks.optimization.problem import Problem
from simulator.tasks.optimization.shard import KERNELS
from simulator.tasks.optimization.shards import Shards

TargetMetric = Literal[
    "gap", "objective", "gradient_norm_squared", "test_loss", "accuracy", "test_accuracy"
]
_BLOCK_ELEMENTS, _UNCOMPILED_BLOCKS, _UNCOMPILED_BLOCK_SIZE = 2**22, 16, 64
# A batched block is one call to the GPU, which holds a few copies of its players' models.
_BATCHED_BLOCK_ELEMENTS = 2**27
# How many times the starting objective counts as divergence: at the end, and on the way.
_MAX_FINAL_GROWTH, _MAX_INTERIM_GROWTH = 10, 1e6


class OptimizationView(View):
    """What a protocol knows of the problem."""

    d: int  # Parameters of the model.
    layout: Layout  # The name and shape of each tensor, in the order of the flat vector.
    dtype: Literal["float64", "float32"]  # Of the model, and of updates and state.
    network: bool  # The model is a PyTorch module.
    buffer_count: int  # Elements of a network's buffers, which are not among the d parameters.
    # Defined only for a network: its first buffers, and the means that set-up finds for it.
    initial_buffers: Array
    standardized_count: int
    features: int
    l2: float
    byzantine: int  # The last this many players are attackers.
    linear: bool  # The model is (w, b), once per output.
    loss: str | None  # The objective's name, if it is installed and has no settings.
    curvature: float  # Of a linear model's loss, in its scores.
    saturates: bool  # That curvature is reached only where the fit is poor.
    start: Array | None  # The first model; None stands for zeros.


class Optimization(OptimizationData):
    """Fit a model to rows partitioned among the players: minimal mean loss plus (l2/2)·‖w‖²."""

    resource_setting: ClassVar[str | None] = None
    scoring_settings: ClassVar[tuple[str, ...]] = (
        "until",
        "until_metric",
        "solve_optimum",
        "player_metrics",
        "curve_rows",
    )
    success_criterion_hint: ClassVar[str] = "Set until=, for example until=1e-4."

    until: float | None = setting(None, "stop when until_metric reaches this value", secret=True)
    until_metric: TargetMetric = setting("gap", "the metric that until= applies to", secret=True)
    solve_optimum: bool | None = setting(
        None,
        "solve the problem centrally to report the gap; by default for a linear model or until=",
        secret=True,
    )
    player_metrics: bool = setting(
        False, "add each player's row count, loss and accuracy to the output", secret=True
    )

    @property
    def headline(self) -> str:  # type: ignore[override]
        return "gap" if self._has_optimum else "objective"

    @property
    def _has_optimum(self) -> bool:
        if self.solve_optimum is not None:
            return self.solve_optimum
        targets_gap = self.until is not None and self.until_metric == "gap"
        return targets_gap or self._is_linear

    @property
    def _is_linear(self) -> bool:
        return self.model is None and isinstance(self.loss, LinearLoss)

    def settled(self) -> Self:
        if self.players is not None and self.byzantine >= self.players:
            raise InputError(
                f"byzantine={self.byzantine} leaves no honest player among players={self.players}."
            )
        metric = self.until_metric
        if self.until is None and metric != "gap":
            raise InputError(f"until_metric={metric} needs a target value. Add until=.")
        if self.until is not None:
            if metric in ("gap", "gradient_norm_squared") and self.until <= 0:
                raise InputError(f"until must be above 0 for {metric}; got {self.until:g}.")
            if metric.endswith("accuracy") and not 0 <= self.until <= 1:
                raise InputError(f"until must be from 0 to 1 for {metric}; got {self.until:g}.")
            if metric == "gap" and not self._has_optimum:
                raise InputError("until= on the gap needs the optimum. Remove solve_optimum=false.")
        if self.model is not None and (self._has_optimum or metric == "gradient_norm_squared"):
            raise InputError(
                "A network is not scored by its gap or gradient, and has no solve_optimum. With "
                "until=, set until_metric= to test_accuracy, test_loss, accuracy or objective."
            )
        task = super().settled()
        return task if task.is_synthetic else task._check_undeclared_labels()

    def _check_undeclared_labels(self) -> Self:
        """Reject two arbitrary label values for an objective that does not say what it expects."""
        objective = self._objective
        if any("labels" in vars(cls) for cls in type(objective).__mro__ if cls is not Objective):
            return self
        values = np.unique(self.datasets[0].target).tolist()
        if len(values) != 2 or values == [-1, 1]:
            return self
        statement = (
            f"{type(objective).__name__} would get the labels {values[0]:g} and {values[1]:g}"
        )
        choices = 'labels = "signs" (−1 and +1), "classes" (0 and 1) or "numbers" (unchanged)'
        if values != [0, 1]:
            raise InputError(f"{statement}. Say what it expects, in its class: {choices}.")
        note = f"{statement.replace('would get', 'gets')}. Its class can declare {choices}."
        return self.replace(input_notes=(*self.input_notes, note))

    def get_default_rounds(self) -> int:
        return 200 if self.until is None else 100_000

    def get_target(self) -> Target | None:
        metric = self.until_metric
        return None if self.until is None else Target(metric, self.until, "accuracy" in metric)

    def get_resolved_settings(self) -> dict[str, Any]:
        return {"l2": self.l2}

    def public(self) -> dict[str, Any]:
        loss, architecture = self._objective, self.architecture
        is_named = loss.get_name() in registry.get_names(loss.kind) and not loss.flatten_values()
        public = super().public() | {
            "d": self.d,
            "features": self.shape[0],
            "linear": self._is_linear,
            "network": architecture is not None,
            "loss": loss.get_name() if is_named and architecture is None else None,
            "curvature": getattr(loss, "curvature", 1.0),
            "saturates": architecture is None and getattr(loss, "saturates", False),
        }
        if architecture is None:
            start = self._get_initial_model()
            return public | {
                "layout": self._get_layout(),
                "dtype": "float64",
                "buffer_count": 0,
                "start": start if start.any() else None,
            }
        return public | {
            "layout": architecture.layout,
            "dtype": "float32",
            "buffer_count": architecture.buffer_count,
            "standardized_count": architecture.standardized_count,
            "start": None,
            "initial_buffers": None,
        }

    def get_trial_public(self, truth: Problem) -> dict[str, Any]:
        if not isinstance(truth, NetworkProblem):
            return {}
        buffers = truth.objective.network.initial_buffers
        return {"start": truth.pool.start, "initial_buffers": buffers}

    def needs_gpu(self) -> bool:
        return self.device == "cuda"

    def block_size(self) -> int:
        assert self.players is not None
        if self._is_batched:
            return self.compute_block_size(_BATCHED_BLOCK_ELEMENTS // self.d, 1)
        # A block takes about a millisecond, so that its fixed cost stays small. Coding an element
        # of a message costs about as much as the gradient of 16 stored elements.
        work = self.shape[2] + 16 * self.players * self.d
        blocks = max(4 if self.shape[2] >= 2**21 else 2, 2 ** work.bit_length() // 2**21)
        min_uncompiled_blocks = max(_UNCOMPILED_BLOCKS, self.players // _UNCOMPILED_BLOCK_SIZE)
        if self.model is not None:  # Each block sends the referee a sum as large as the model.
            blocks = min_uncompiled_blocks
        elif type(self.loss) not in KERNELS:
            blocks = max(blocks, min_uncompiled_blocks)
        return self.compute_block_size(_BLOCK_ELEMENTS // self.d, blocks)

    def deal(self, truth: Problem, index: Array, coins: PlayerCoins) -> dict[str, Any]:
        # An attacker poses as an honest player, by holding a copy of that player's rows.
        owners = index % self.honest_player_count
        shards_class = Shards if self.model is None else NetworkShards
        shards = shards_class(truth.pool, truth.starts[owners], truth.sizes[owners], Basis())
        if not self.byzantine:
            return {"shard": shards}
        honest_shards = shards_class(truth.pool, truth.starts, truth.sizes, Basis())
        return {"shard": shards, "adversary": Adversary(index != owners, honest_shards)}

    def select_player_inputs(self, truth: Problem, index: Array) -> tuple[Self, Problem]:
        task = self.replace(data=None, test_data=None, split_by=None)  # They may be arrays.
        if index[-1] >= self.honest_player_count:  # Attackers read every honest shard.
            index = np.arange(self.honest_player_count)
        return task, truth.select_players(index)

    def validate_protocol(self, protocol: Any) -> None:
        if self.until is not None and getattr(protocol, "reports_privacy", False):
            raise InputError(
                "until= would end the run by a score of the players' rows, which the privacy "
                "guarantee does not cover. Give rounds= instead."
            )
        has_buffers = self.architecture is not None and self.architecture.buffer_count
        if has_buffers and not getattr(protocol, "averages_buffers", False):
            raise InputError(
                f"{protocol.get_name()} does not send a network's buffers, such as "
                f"{self.architecture.buffer_layout[0][0]}. Use a first-order method such as gd or "
                "local-sgd, or GroupNorm in place of batch normalisation."
            )
        if self.byzantine and not getattr(protocol, "simulates_attacks", False):
            raise InputError(
                f"{protocol.get_name()} does not simulate attacks, so byzantine must be 0. "
                "Use a first-order method such as gd or local-sgd."
            )

    def collect_work(self, data: Mapping[str, Any]) -> tuple[int, int]:
        shards = data.get("shard")
        return shards.collect_work() if isinstance(shards, Shards) else (0, 0)

    def _require_bounded(
        self, truth: Problem, answer: Any, value: float, max_growth: float
    ) -> None:
        first = truth.initial_objective
        allowed_increase = (max_growth - 1) * (abs(first) or 1)
        if not isinstance(answer, dict) and not value - first <= allowed_increase:
            reached = f"rose to {value:.3g}" if np.isfinite(value) else "overflowed"
            raise DivergenceError(
                f"The run diverged: the objective started at {first:.3g} and {reached}. "
                "Try a smaller step= or step_multiplier=, or scale the features."
            )

    def _compute_objective(self, truth: Problem, answer: Any, max_growth: float) -> float:
        value = truth.pooled.loss(truth.get_model(answer))
        self._require_bounded(truth, answer, value, max_growth)
        return value

    def _score_network_round(self, truth: NetworkProblem, answer: Any, complete: bool) -> Metrics:
        """Score a sample of the rows, and confirm on all rows that it has reached the target."""
        x, target = truth.get_model(answer), self.get_target()
        names = None if complete else ["objective", self.until_metric]
        metrics = truth.compute_metrics(x, self.curve_rows, names)
        self._require_bounded(truth, answer, metrics["objective"], _MAX_INTERIM_GROWTH)
        self._require_target_metric(metrics)
        if target is not None and target.is_reached(metrics[target.metric]):
            metrics |= truth.compute_metrics(x, None, [target.metric])
        return metrics

    def _compute_model_metrics(self, truth: Problem, x: Array, only: str | None = None) -> Metrics:
        """Return the metrics besides objective and gap that apply, or just the one named."""
        measures: dict[str, Callable[[], Any]] = {
            "gradient_norm_squared": lambda: np.linalg.norm(truth.pooled.gradient(x)) ** 2,
            "accuracy": lambda: outputs.compute_accuracy(truth.pool, x),
        }
        if (test := truth.held_out) is not None:
            measures["test_loss"] = lambda: test.objective.loss(x, test.features, test.targets)
            measures["test_accuracy"] = lambda: outputs.compute_accuracy(test, x)
        values = {name: measure() for name, measure in measures.items() if only in (None, name)}
        return {name: float(value) for name, value in values.items() if value is not None}

    def compute_round_metrics(
        self, truth: Problem, answer: Any, complete: bool
    ) -> dict[str, float]:
        if isinstance(truth, NetworkProblem):
            return self._score_network_round(truth, answer, complete)
        value = self._compute_objective(truth, answer, _MAX_INTERIM_GROWTH)
        metrics = {"gap": max(0.0, value - truth.optimum)} if self._has_optimum else {}
        metrics["objective"] = value
        if complete or self.until_metric not in metrics:
            only = None if complete else self.until_metric
            metrics |= self._compute_model_metrics(truth, truth.get_model(answer), only)
        self._require_target_metric(metrics)
        return metrics

    def _require_target_metric(self, metrics: Metrics) -> None:
        if self.until is not None and self.until_metric not in metrics:
            raise InputError(
                f"This run has no {self.until_metric} for until= to apply to. Test metrics need "
                "holdout= or test_data=, and an accuracy needs a loss that predicts classes."
            )

    def score(self, truth: Problem, answer: Any) -> Metrics:
        metrics: Metrics
        if isinstance(truth, NetworkProblem):
            metrics = truth.compute_metrics(truth.get_model(answer))
            self._require_bounded(truth, answer, metrics["objective"], _MAX_FINAL_GROWTH)
        else:
            value = self._compute_objective(truth, answer, _MAX_FINAL_GROWTH)
            metrics = {"objective": value}
            if self._has_optimum:
                optimum = min(truth.optimum, value)
                metrics |= {"optimum": optimum, "gap": value - optimum}
            metrics |= self._compute_model_metrics(truth, truth.get_model(answer))
        self._require_target_metric(metrics)
        return metrics | ({"dropped_rows": truth.dropped_rows} if truth.dropped_rows else {})

    def succeeded(self, metrics: Metrics) -> bool | None:
        target = self.get_target()
        return None if target is None else target.is_reached(metrics[target.metric])

    def output(self, truth: Problem, answer: Any) -> dict[str, Any]:
        x = truth.get_model(answer).copy()
        output = outputs.split_model(truth, x)
        if self.player_metrics:
            output["players"] = outputs.compute_player_metrics(truth, x)
        return output

    def describe(self, truth: Problem, output: Any) -> list[str]:
        model = f"a model of {truth.target_name}, by {self._objective.get_name()} loss"
        if isinstance(truth, NetworkProblem):
            parameters = [outputs.format_network(truth)]
        elif output["intercept"] is None:
            parameters = super().describe(truth, output["weights"])
        else:
            parameters = outputs.format_linear_model(truth, output)
        return [model, *parameters, *outputs.format_player_metrics(output)]

    def notes(self, truth: Problem, metrics: Metrics) -> list[str]:
        linear, empty_count = self._is_linear, int((truth.sizes == 0).sum())
        optimum = metrics.get("optimum", np.inf)
        conditions = {
            f"{empty_count:,} of the players hold no rows, and so have no weight.": empty_count,
            "The model is worse than the one it started from.": (
                metrics["objective"] > truth.initial_objective + 1e-9 * abs(truth.initial_objective)
            ),
            "The objective is well above the optimum. With until=, an iterative method runs on.": (
                self.until is None and metrics.get("gap", 0) > 0.25 * abs(optimum) + 1e-6
            ),
            "The classes are separable, so with l2=0 the weights grow without limit.": (
                linear and len(truth.classes) and not self.l2 and optimum < 1e-9
            ),
            "The model is not linear, so the optimum shown may be only a local one.": (
                self._has_optimum and not linear
            ),
            "vmap cannot run this module, so its players were trained one after another.": (
                isinstance(truth, NetworkProblem) and truth.objective.falls_back_to_loop
            ),
        }
        return [text for text, applies in conditions.items() if applies]
