"""Learning a mixture of k coins from several tosses of each coin drawn."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from simulator.codes import Ragged
from simulator.config.settings import setting
from simulator.errors import InputError
from simulator.tasks.mixtures.base import (
    MixtureInstance,
    MixtureTask,
    format_caveat,
    get_diagnostics,
)
from simulator.tasks.mixtures.corpus import Corpus
from simulator.tasks.mixtures.sources import Biased, MixtureSource, Recorded

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CoinLearning(MixtureTask):
    """Learn the weights and biases of k coins. A snapshot is some tosses of one coin; 1 is heads.

    The answer is a `Mixture.from_coins`.
    """

    eps: float = setting(0.1, "allowed error in L1: twice transport_error", least=1e-6, most=2)
    aperture: int | None = setting(
        None, "tosses in a snapshot; by default 2k − 1, or a table's columns", least=1, most=64
    )
    source: MixtureSource = setting(Biased(), "the coins, or a 0/1 table of tosses", secret=True)

    @property
    def size(self) -> int:
        return 2

    def settled(self) -> Self:
        aperture = 2 * self.k - 1
        if isinstance(self.source, Recorded):
            aperture = min(64, len(self.source.load_table().names))
        return super(CoinLearning, self.replace(aperture=self.aperture or aperture)).settled()

    def get_input_summaries(self) -> list[dict[str, Any]]:
        return [self.source.load_table().summary] if isinstance(self.source, Recorded) else []

    def load_corpus(self, source: Recorded) -> Corpus:
        table = source.load_table()
        row_count, toss_count = table.values.shape
        if toss_count < self.snapshot_size:
            raise InputError(
                f"The table has {toss_count} columns, fewer than aperture={self.aperture}."
            )
        dropped_note = f"Rows left out for a missing value: {table.dropped_rows:,}."
        records = Ragged(table.values.ravel().astype(np.int64), np.full(row_count, toss_count))
        return Corpus.from_records(
            ("tails", "heads"), records, [dropped_note] if table.dropped_rows else []
        )

    def output(self, truth: MixtureInstance | Corpus, answer: Any) -> dict[str, Any]:
        mixture = self.validate_mixture(answer)
        order = np.argsort(mixture.constituents[:, 1], kind="stable")
        coins = {"weights": mixture.weights[order], "biases": mixture.constituents[order, 1]}
        return get_diagnostics(mixture) | coins

    def describe(self, truth: MixtureInstance | Corpus, output: dict[str, Any]) -> list[str]:
        coins = zip(output["weights"], output["biases"], strict=True)
        return format_caveat(output) + [
            f"weight {weight:.3f}, bias {bias:.3f}" for weight, bias in coins
        ]

    def plot(
        self, figure: "Figure", truth: MixtureInstance | Corpus, output: dict[str, Any]
    ) -> bool:
        axes = figure.subplots()
        axes.stem(output["biases"], output["weights"], basefmt=" ", label="estimate")
        if isinstance(truth, MixtureInstance):
            actual = truth.mixture
            axes.plot(actual.constituents[:, 1], actual.weights, "C1x", ms=9, label="truth")
        axes.set(xlim=(-0.02, 1.02), ylim=(0, None), xlabel="probability of heads", ylabel="weight")
        axes.set_title("".join(format_caveat(output)))
        figure.legend(loc="outside lower center", ncols=2)
        return True
