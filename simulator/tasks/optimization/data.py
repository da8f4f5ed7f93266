"""The data of an optimisation task: its settings, and which player holds which rows."""

import math
from typing import Any, Literal, Self

import numpy as np

from simulator.arrays import Array, make_read_only_view
from simulator.config.settings import setting
from simulator.core.task import Task
from simulator.errors import InputError
from simulator.files import Dataset, load_dataset
from simulator.files.paths import get_bundled_name
from simulator.limits import require_memory
from simulator.randomness import Coins
from simulator.tasks.data_source import ReadSettings
from simulator.tasks.optimization import rows as row_sources
from simulator.tasks.optimization.layout import Layout
from simulator.tasks.optimization.neural.problem import NetworkProblem
from simulator.tasks.optimization.neural.settings import NetworkSettings
from simulator.tasks.optimization.objectives import Logistic, Objective
from simulator.tasks.optimization.problem import Problem
from simulator.tasks.optimization.shard import TrainingData

MAX_PLAYERS = 10**7
_DEFAULT_L2 = 0.001
MAX_SYNTHETIC_ELEMENTS = 10**9
# At the peak of a run: copies of the features, and other float64 or int64 values per row.
_FEATURE_COPIES, _VALUES_PER_ROW = 3, 8


class OptimizationData(NetworkSettings, ReadSettings, Task):
    """Loads the rows and partitions them among the honest players. `Optimization` scores."""

    players: int | None = setting(
        None,
        "number of players; by default 10, or the groups of split_by",
        least=1,
        most=MAX_PLAYERS,
    )
    data: Any = setting("heart_scale", "a file, directory, bundled set or synthetic", secret=True)
    test_data: Any = setting(None, "a file to test on, with the columns of data", secret=True)
    target: str | None = setting(None, "column to predict; by default the last", secret=True)
    columns: tuple[str, ...] = setting((), "features, joined by +; by default all", secret=True)
    without: tuple[str, ...] = setting((), "columns to omit, joined by +", secret=True)
    rows: int | None = setting(None, "rows of synthetic data (1000)", least=1, secret=True)
    features: int | None = setting(None, "features of synthetic data (20)", least=1, secret=True)
    loss: Objective | None = setting(
        None, "by default logistic for two values, softmax for more words, else squared"
    )
    l2: float | None = setting(
        None, "strength of the penalty on the weights; by default 0.001, or 0 with model=", least=0
    )
    split: Literal["iid", "sorted", "dirichlet", "order"] = setting(
        "iid", "assign rows randomly, by target, by class weights or in order", secret=True
    )
    concentration: float = setting(
        0.5, "of split=dirichlet; smaller is more uneven", least=1e-6, secret=True
    )
    split_by: Any = setting(None, "column whose values name the players", secret=True)
    holdout: float = setting(
        0.0, "fraction of rows kept for testing", least=0, below=1, secret=True
    )
    byzantine: int = setting(
        0, "how many of the players, the last ones, are attackers that hold no rows", least=0
    )
    shape: tuple[int, ...] = setting(
        (), "features, classes and stored elements", secret=True, listed=False
    )

    @property
    def is_synthetic(self) -> bool:
        return isinstance(self.data, str) and self.data.lower() == "synthetic"

    @property
    def _objective(self) -> Objective:
        assert self.loss is not None, "The task is not settled"
        return self.loss

    @property
    def honest_player_count(self) -> int:
        assert self.players is not None, "The task is not settled"
        return self.players - self.byzantine

    @property
    def datasets(self) -> tuple[Dataset, Dataset | None]:
        """The training data, and the test data if there are any. Files are cached."""
        options = {"columns": self.columns, "without": self.without, **self.get_read_options()}
        dataset = load_dataset(self.data, target=self.target, split_by=self.split_by, **options)
        if self.test_data is None:
            return dataset, None
        group_name = self.split_by if isinstance(self.split_by, str) else None
        return dataset, load_dataset(
            self.test_data, split_by=group_name, training=dataset, **options
        )

    def get_input_summaries(self) -> list[dict[str, Any]]:
        if self.is_synthetic:
            return []
        (dataset, test_dataset), loss = self.datasets, self._objective.get_name()
        first_line, *other_lines = dataset.summary["text"].splitlines()
        text = "\n".join([f"{first_line}, {loss} loss", *other_lines])
        summaries = [dataset.summary | {"text": text, "loss": loss}]
        if test_dataset is not None:
            text = f"test data {test_dataset.summary['text']}"
            summaries.append(test_dataset.summary | {"text": text})
        return summaries

    def settled(self) -> Self:
        if self.is_synthetic:
            return self._resolve_synthetic_settings()
        if self.rows or self.features:
            raise InputError(
                "rows= and features= set the size of synthetic data, so they need data=synthetic."
            )
        if self.holdout and self.test_data is not None:
            raise InputError("holdout= and test_data= both select the test rows. Give only one.")
        (dataset, test_dataset), players = self.datasets, self.players
        features = dataset.features.shape[1]
        row_shape = tuple(dataset.summary.get("row_shape", ()))
        row_shape = row_shape if row_shape and math.prod(row_shape) == features else (features,)
        loss = (
            self.loss
            or self._select_module_loss(row_shape, dataset.target)
            or row_sources.select_default_loss(dataset, get_bundled_name(self.data))
        )
        if dataset.groups is not None:
            players = len(np.unique(dataset.groups)) + self.byzantine
            if self.players not in (None, players) or self.split != "iid":
                raise InputError(
                    f"{'The data' if self.split_by is None else 'split_by'} makes {players:,} "
                    "players and gives them their rows. Omit players= and split=."
                )
        classes = row_sources.get_classes(dataset, loss)
        task = self._resolve_model(row_shape, loss, classes)
        classes = task._get_output_classes(classes)
        if test_dataset is not None:
            row_sources.require_training_classes(test_dataset, classes)
        shape = features, len(classes), int(dataset.features.size)
        return task.replace(players=players, shape=shape, input_notes=dataset.notes)

    def _resolve_model(self, row_shape: tuple[int, ...], loss: Objective, classes: Array) -> Self:
        architecture = self._resolve_architecture(row_shape, loss, classes)
        default_l2 = _DEFAULT_L2 if architecture is None else 0.0
        l2 = default_l2 if self.l2 is None else self.l2
        return self.replace(loss=loss, l2=l2, architecture=architecture)

    def _resolve_synthetic_settings(self) -> Self:
        rows, features = self.rows or 1000, self.features or 20
        loss = self.loss or self._select_module_loss((features,), np.arange(2)) or Logistic()
        for name in (
            "target",
            "columns",
            "without",
            "split_by",
            "test_data",
            *ReadSettings.fields(),
        ):
            value, default = getattr(self, name), self.fields()[name].default
            if type(value) is not type(default) or value != default:
                raise InputError(f"data=synthetic has no columns and no file, so omit {name}=.")
        if rows * features > MAX_SYNTHETIC_ELEMENTS:
            raise InputError(
                f"rows × features must be at most {MAX_SYNTHETIC_ELEMENTS:,}; "
                f"got {rows * features:,}."
            )
        require_memory(
            8 * rows * (_FEATURE_COPIES * features + _VALUES_PER_ROW),
            f"data=synthetic with rows={rows:,} and features={features:,}",
            "Lower rows= or features=.",
        )
        shape = features, row_sources.SYNTHETIC_CLASSES[loss.labels], rows * features
        task = self._resolve_model((features,), loss, np.arange(shape[1]))
        return task.replace(rows=rows, features=features, shape=shape)

    def default_players(self) -> int:
        return 10 + self.byzantine

    def _get_initial_model(self) -> Array:
        return make_read_only_view(
            np.asarray(self._objective.start(*self.shape[:2]), np.float64).ravel()
        )

    @property
    def d(self) -> int:
        """The number of parameters of the model."""
        return int(self.architecture.d) if self.architecture else len(self._get_initial_model())

    def _get_layout(self) -> Layout:
        declared = self._objective.get_layout(*self.shape[:2])
        layout = tuple((str(name), tuple(map(int, shape))) for name, shape in declared)
        size, d = sum(math.prod(shape) for _, shape in layout), len(self._get_initial_model())
        if size != d or len(dict(layout)) < len(layout):
            raise InputError(
                f"{type(self._objective).__name__}.get_layout must return distinct names, and "
                f"shapes with d = {d:,} elements in total; got {layout}."
            )
        return layout

    def draw(self, coins: Coins) -> Problem:
        loss, test_dataset = self._objective, None
        if self.is_synthetic:
            assert self.rows and self.features
            generator = coins.generator("rows")
            dataset = row_sources.generate_dataset(self.rows, self.features, loss.labels, generator)
            classes = np.array([-1.0, 1.0]) if loss.labels == "signs" else np.arange(self.shape[1])
        else:
            dataset, test_dataset = self.datasets
            classes = row_sources.get_classes(dataset, loss)
        classes = self._get_output_classes(classes)
        targets = row_sources.encode_targets(dataset.target, classes, loss)
        is_test_row = self._draw_test_mask(len(targets), coins)
        training_rows = np.flatnonzero(~is_test_row)
        if dataset.groups is None:
            player_indices = self._assign_rows(targets[training_rows], coins.generator("split"))
        else:
            player_indices = np.unique(dataset.groups, return_inverse=True)[1][training_rows]

        objective = loss
        if self.model is not None:
            objective = self._create_network_objective(loss, coins.fork("initial weights").key(4))
        start = self._get_initial_model() if objective is loss else objective.start(*self.shape[:2])

        def create_pool(features: Any, targets: Array, rows: Array, l2: float) -> TrainingData:
            features = features if objective is loss else self._convert_features(features)
            if not np.array_equal(rows, np.arange(len(targets))):
                features = features[rows]
            features = (
                make_read_only_view(features) if isinstance(features, np.ndarray) else features
            )
            return TrainingData(features, make_read_only_view(targets[rows]), objective, l2, start)

        test_pool = None
        if self.holdout:
            test_pool = create_pool(dataset.features, targets, np.flatnonzero(is_test_row), 0.0)
        if test_dataset is not None:
            test_targets = row_sources.encode_targets(test_dataset.target, classes, loss)
            test_rows = np.arange(len(test_targets))
            test_pool = create_pool(test_dataset.features, test_targets, test_rows, 0.0)
        sizes = np.bincount(player_indices, minlength=self.honest_player_count)
        row_numbers = training_rows[np.argsort(player_indices, kind="stable")]
        return (Problem if objective is loss else NetworkProblem)(
            create_pool(dataset.features, targets, row_numbers, self.l2 or 0.0),
            row_numbers,
            np.cumsum(sizes) - sizes,
            sizes,
            test_pool,
            dataset.feature_names,
            dataset.target_name,
            classes,
            dataset.dropped_rows,
        )

    def _draw_test_mask(self, row_count: int, coins: Coins) -> Array:
        count = round(self.holdout * row_count)
        if self.holdout and not 0 < count < row_count:
            raise InputError(
                f"holdout={self.holdout} of {row_count:,} rows leaves {count:,} to test on and "
                f"{row_count - count:,} to fit; each needs at least one."
            )
        return coins.generator("holdout").permutation(row_count) < count

    def _assign_rows(self, targets: Array, generator: np.random.Generator) -> Array:
        if self.split == "dirichlet":
            is_numeric = self._objective.labels == "numbers"
            return row_sources.assign_rows_by_dirichlet(
                targets, is_numeric, self.honest_player_count, self.concentration, generator
            )
        ranking = np.arange(len(targets))
        if self.split != "order":
            is_iid = self.split == "iid"
            ranking = (
                generator.permutation(ranking) if is_iid else np.argsort(targets, kind="stable")
            )
        return row_sources.assign_rows_evenly(ranking, self.honest_player_count)
