"""The base of the coin and mixture tasks: the settings, snapshots and metrics."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.config.settings import setting
from simulator.core.task import Metrics, Task, View
from simulator.errors import InputError, RunError
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.alias import AliasTable
from simulator.tasks.mixtures.corpus import Corpus
from simulator.tasks.mixtures.mixture import Mixture
from simulator.tasks.mixtures.sources import MixtureSource, Random, Recorded

MAX_ITEMS_PER_PLAYER = 5 * 10**6
_ITEMS_PER_BLOCK = 2**15


class MixtureView(View):
    """The public settings of the coin and mixture tasks.

    `distinct_pairs` and `distinct_snapshots` are the effective sample sizes of a file, which do
    not grow with the number of players. They are None for synthetic sources.
    """

    n: int
    k: int
    eps: float
    delta: float
    aperture: int
    samples_per_player: int
    distinct_pairs: float | None
    distinct_snapshots: float | None


@jit_compile
def _scatter_rows(values: Array, rows: Array, out: Array) -> None:
    """`out[rows] = values`, which NumPy does several times as slowly for short rows."""
    for index in range(len(rows)):
        for column in range(values.shape[1]):
            out[rows[index], column] = values[index, column]


@dataclass(frozen=True, eq=False)
class MixtureInstance:
    """The ground truth of a synthetic source. For a file it is a `Corpus` instead."""

    mixture: Mixture
    constituent_sampler: AliasTable
    samplers: list[AliasTable]

    def draw_snapshots(self, coins: PlayerCoins, count: int, aperture: int) -> Array:
        chosen = self.constituent_sampler.sample(coins.words("constituent", count)).ravel()
        words = coins.words("items", count * aperture).reshape(-1, aperture)
        items = np.empty(words.shape, np.int64)
        for constituent, sampler in enumerate(self.samplers):
            rows = np.flatnonzero(chosen == constituent)
            _scatter_rows(sampler.sample(words.take(rows, axis=0)), rows, items)
        return items.reshape(-1, count, aperture)


class MixtureTask(Task[MixtureInstance | Corpus]):
    """Players hold `samples`, of the shape (samples_per_player, aperture); `sample` is the first.

    A sample is a *snapshot*: one constituent is picked by weight, and all its items come from it.
    """

    has_curve: ClassVar[bool] = False
    budget_settings: ClassVar[tuple[str, ...]] = ("players", "samples_per_player")
    success_criterion_hint: ClassVar[str] = (
        "A file has no ground truth. Use a synthetic source, or sweep players= on the file."
    )

    k: int = setting(2, "number of constituents", least=1, most=8)
    eps: float = setting(0.2, "allowed error in L1: twice transport_error", least=1e-6, most=2)
    delta: float = setting(0.1, "allowed probability of a larger error", least=1e-12, most=0.5)
    aperture: int | None = setting(
        None, "items in a snapshot; by default 2k − 1, and at least 2", least=1, most=64
    )
    samples_per_player: int = setting(1, "snapshots that each player holds", least=1)
    source: MixtureSource = setting(Random(), "the mixture, or a file", secret=True)

    @property
    def size(self) -> int:
        """The number of items."""
        raise NotImplementedError

    def load_corpus(self, source: Recorded) -> Corpus:
        """Load the user's data in this task's format."""
        raise NotImplementedError

    @property
    def snapshot_size(self) -> int:
        return self.aperture or max(2, 2 * self.k - 1)

    def settled(self) -> Self:
        if self.snapshot_size * self.samples_per_player > MAX_ITEMS_PER_PLAYER:
            raise InputError(
                f"A player may hold {MAX_ITEMS_PER_PLAYER:,} items, not {self.samples_per_player:,}"
                f" snapshots of {self.snapshot_size}. Lower samples_per_player."
            )
        return self.replace(aperture=self.snapshot_size)

    def public(self) -> dict[str, Any]:
        sizes: dict[str, Any] = {"distinct_pairs": None, "distinct_snapshots": None}
        if isinstance(self.source, Recorded):
            sizes = self.load_corpus(self.source).compute_effective_sizes(self.snapshot_size)
        return super().public() | sizes | {"n": self.size}

    def get_player_sample_count(self) -> int:
        return self.samples_per_player

    def block_size(self) -> int:
        items = self.snapshot_size * self.samples_per_player
        return self.compute_block_size(_ITEMS_PER_BLOCK // items)

    def draw(self, coins: Coins) -> MixtureInstance | Corpus:
        if isinstance(self.source, Recorded):
            return self.load_corpus(self.source)
        mixture = self.validate_mixture(self.source.draw(self.size, self.k, coins))
        samplers = [AliasTable(row) for row in mixture.constituents]
        return MixtureInstance(mixture, AliasTable(mixture.weights), samplers)

    def validate_mixture(self, mixture: object) -> Mixture:
        if not isinstance(mixture, Mixture):
            raise RunError(f"Expected a Mixture; got {type(mixture).__name__}.")
        return mixture.validate(self.k, self.size)

    def deal(
        self, truth: MixtureInstance | Corpus, index: Array, coins: PlayerCoins
    ) -> dict[str, Array]:
        samples = truth.draw_snapshots(coins, self.samples_per_player, self.snapshot_size)
        return {"sample": samples[:, 0], "samples": samples}

    def score(self, truth: MixtureInstance | Corpus, answer: Any) -> Metrics:
        mixture = self.validate_mixture(answer)
        if isinstance(truth, Corpus):
            return truth.compute_log_losses(mixture)
        return {"transport_error": truth.mixture.distance(mixture)}

    def succeeded(self, metrics: Metrics) -> bool | None:
        error = metrics.get("transport_error")
        return None if error is None else 2 * error <= self.eps

    def notes(self, truth: MixtureInstance | Corpus, metrics: Metrics) -> list[str]:
        if not isinstance(truth, Corpus):
            return []
        return [
            *truth.notes,
            f"A file has no ground truth. log_loss is the bits per item on {len(truth.held_out):,} "
            "held-out lines; log_loss_unmixed is the same for plain frequencies.",
        ]


def get_diagnostics(mixture: Mixture) -> dict[str, Any]:
    """Return the output fields that describe the reliability of `mixture`."""
    return {
        "conclusive": not mixture.caveat,
        "caveat": mixture.caveat,
        "estimated_error": mixture.estimated_error,
    }


def format_caveat(output: dict[str, Any]) -> list[str]:
    return [f"inconclusive: {output['caveat']}"] if output["caveat"] else []
