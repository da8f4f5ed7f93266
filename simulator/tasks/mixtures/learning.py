"""Learning a mixture of k arbitrary distributions on n items, such as the topics of documents."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.config.settings import setting
from simulator.core.task import Case
from simulator.errors import InputError
from simulator.tasks.mixtures.base import (
    MixtureInstance,
    MixtureTask,
    format_caveat,
    get_diagnostics,
)
from simulator.tasks.mixtures.corpus import Corpus
from simulator.tasks.mixtures.mixture import Mixture
from simulator.tasks.mixtures.sources import Recorded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOP_ITEM_COUNT = 10
_DEFAULT_ITEMS = 100
_DEFAULT_WORDS = 1000
# The few co-occurrences of a rarer word would be mistaken for a topic.
_MIN_OCCURRENCES = 5


class MixtureLearning(MixtureTask):
    """Learn k distributions on n items, and their weights, from snapshots.

    The answer is a `Mixture`.
    """

    n: int | None = setting(
        None,
        "number of items, by default 100; of documents, the commonest words to keep, "
        "by default up to 1,000 that occur 5 times",
        least=2,
        most=10**6,
    )

    @property
    def size(self) -> int:
        return self.n or _DEFAULT_ITEMS

    def settled(self) -> Self:
        n = self.size
        if isinstance(self.source, Recorded):
            occurrences = np.bincount(self.source.load_documents().words)
            n = self.n or min(
                _DEFAULT_WORDS, int(np.count_nonzero(occurrences >= _MIN_OCCURRENCES))
            )
            if n > len(occurrences):
                raise InputError(
                    f"The documents have {len(occurrences):,} words, fewer than n={n:,}."
                )
            if n < 2:
                raise InputError(
                    f"Too few samples: fewer than 2 words occur {_MIN_OCCURRENCES} times. "
                    "Give more documents, one to a line."
                )
        return super(MixtureLearning, self.replace(n=n)).settled()

    def get_input_summaries(self) -> list[dict[str, Any]]:
        return [self.source.load_documents().summary] if isinstance(self.source, Recorded) else []

    def load_corpus(self, source: Recorded) -> Corpus:
        documents = source.load_documents()
        kept_words = np.sort(np.argsort(-np.bincount(documents.words), kind="stable")[: self.size])
        item_indices = np.full(len(documents.vocabulary), -1)
        item_indices[kept_words] = np.arange(len(kept_words))
        all_records = Ragged(item_indices[documents.words], documents.lengths)
        is_kept = all_records.items >= 0
        lengths = np.add.reduceat(is_kept, all_records.starts, dtype=np.int64)
        is_usable = lengths >= self.snapshot_size
        records = Ragged(
            all_records.items[is_kept & np.repeat(is_usable, all_records.counts)],
            lengths[is_usable],
        )
        notes = []
        if len(kept_words) < len(item_indices):
            notes.append(
                f"Kept the {len(kept_words):,} commonest of {len(item_indices):,} words; see n=."
            )
        if dropped_count := np.count_nonzero(~is_usable):
            notes.append(
                f"Documents left out for having fewer than {self.snapshot_size} kept words: "
                f"{dropped_count:,} of {len(is_usable):,}."
            )
        return Corpus.from_records(documents.vocabulary[kept_words].tolist(), records, notes)

    def cases(self) -> list[Case]:
        names = ["random", "collinear"] if self.k > 2 else ["random"]
        return [Case(name, {"source": name}, self.delta) for name in names]

    def output(self, truth: MixtureInstance | Corpus, answer: Any) -> dict[str, Any]:
        mixture = self.validate_mixture(answer)
        order = np.argsort(-mixture.weights, kind="stable")
        weights, rows = mixture.weights[order], mixture.constituents[order]
        output = get_diagnostics(mixture) | {"weights": weights, "constituents": rows}
        if isinstance(truth, Corpus):
            output["top_words"] = [
                [truth.names[i] for i in top] for top in _select_top_items(weights, rows)
            ]
            output["vocabulary"] = list(truth.names)
        return output

    def describe(self, truth: MixtureInstance | Corpus, output: dict[str, Any]) -> list[str]:
        weights = output["weights"]
        top_items = output.get("top_words") or _select_top_items(weights, output["constituents"])
        label = "top words" if "top_words" in output else "top items"
        return format_caveat(output) + [
            f"weight {weight:.3f}, {label}: {' '.join(map(str, top))}"
            for weight, top in zip(weights, top_items, strict=True)
        ]

    def plot(
        self, figure: "Figure", truth: MixtureInstance | Corpus, output: dict[str, Any]
    ) -> bool:
        from simulator.figures.style import escape_mathtext

        weights, rows = output["weights"], output["constituents"]
        grid = (1, len(rows)) if len(rows) <= 3 else (2, -(-len(rows) // 2))
        for index, top in enumerate(_select_top_items(weights, rows)):
            axes, title = figure.add_subplot(*grid, index + 1), f"weight {weights[index]:.2f}"
            if isinstance(truth, Corpus):
                labels = [escape_mathtext(truth.names[word]) for word in top]
                axes.barh(range(len(top)), rows[index, top], tick_label=labels)
                axes.invert_yaxis()
            else:
                nearest = Mixture(weights, rows).compute_ground_costs(truth.mixture)[index].argmin()
                actual = truth.mixture.constituents[nearest]
                axes.axline((0, 0), slope=1, color="C6", linewidth=0.8)
                axes.plot(actual, rows[index], ".", rasterized=len(actual) > 2000)
                title += f"\n(truly {truth.mixture.weights[nearest]:.2f})"
            axes.locator_params(axis="x", nbins=3)
            axes.set_title(title)
        if isinstance(truth, MixtureInstance):
            figure.supylabel("estimated probability")
            figure.supxlabel("probability in the nearest true constituent")
        else:
            figure.supxlabel("probability")
        if output["caveat"]:
            figure.suptitle(*format_caveat(output))
        return True


def _select_top_items(weights: Array, rows: Array) -> list[Array]:
    """Return each constituent's top items by p·ln(p/mean), which discounts common items."""
    lift = np.log((rows + 1e-12) / (weights @ rows + 1e-12)) if len(rows) > 1 else 1
    scores = rows * lift
    ranked = np.argsort(-scores, axis=1, kind="stable")[:, :_TOP_ITEM_COUNT]
    return [top[row[top] > 0] for row, top in zip(scores, ranked, strict=True)]
