"""Identity and closeness testing: the source is compared with a reference distribution."""

import contextlib
import math
import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.task import Case
from simulator.errors import InputError
from simulator.limits import require_memory
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.alias import AliasTable
from simulator.tasks.alignment import Alignment, align_sources
from simulator.tasks.sampling import DEFAULT_SIZE, Distribution, build_sample_columns
from simulator.tasks.sources import Hard, Observed, Reference, Source, Uniform
from simulator.tasks.sparse_source import Sparse
from simulator.tasks.testing import HypothesisTesting, UniformityView, compute_collision_samples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EQUAL = "equal"
# A reference that must not depend on the trial is drawn with these.
_FIXED_COINS = Coins("reference")
# The closeness statistic's null variance is at most 2 per element, and 2·0.173 per sample.
_MAX_VARIANCE_PER_SAMPLE = 0.173


class IdentityView(UniformityView):
    """The public settings of identity testing. `reference` holds n probabilities."""

    reference: Array


def compute_closeness_samples(n: int, eps: float, alpha: float, beta: float) -> float:
    """Return the samples of both groups for a closeness test of level alpha and power 1 − beta.

    With m samples in each group, the statistic Σ((X − Y)² − X − Y)/(X + Y) has a mean of at least
    m²·eps²/(2·(n + m)) on a far pair. That must be as many null standard deviations as in a
    collision test. Fixed-point iteration solves for m, whose order is max(n^⅔/eps^(4/3), √n/eps²).
    """
    noncentrality = compute_collision_samples(n, eps, alpha, beta) * eps**2
    group_size = float(n)
    for _ in range(50):
        spread = math.sqrt(min(1, 2 * _MAX_VARIANCE_PER_SAMPLE * group_size / n))
        coefficient = noncentrality * spread / eps**2
        group_size = coefficient + math.sqrt(coefficient**2 + 2 * n * coefficient)
    return 2 * group_size


class ReferenceTesting(HypothesisTesting):
    """The base of tasks that decide whether the source equals `reference` or is eps from it."""

    null_answer: ClassVar[str] = EQUAL
    null_name: ClassVar[str] = "the reference"

    eps: float = setting(
        0.1, "L1 distance from the reference that must be detected", least=1e-9, most=2
    )
    source: Source = setting(
        Reference(), "the distribution: a name, or a file of data", secret=True
    )
    reference: Source = setting(Uniform(), "the distribution to compare with: a name, or a file")

    @cached_property
    def _alignment(self) -> Alignment:
        if isinstance(self.reference, Observed):
            try:
                _ = self.reference.symbol_counts
            except InputError as error:  # The readers name the settings of source=.
                text = re.sub(r"\bsource(?=\.\w+=)|(?<=^The )source", "reference", str(error))
                raise InputError(text) from None
        return align_sources(self.source, self.reference, self.n, DEFAULT_SIZE)

    @property
    def size(self) -> int:
        return self._alignment.n

    def get_symbols(self) -> Array | None:
        return self._alignment.symbols

    def get_observed_sources(self) -> list[Observed]:
        return [source for source in (self.source, self.reference) if isinstance(source, Observed)]

    def get_hard_instance_distance(self) -> float | None:
        return None

    def settled(self) -> Self:
        if self.split_by is not None or any(s.deal for s in self.get_observed_sources()):
            raise InputError(
                f"The threshold of {self.get_name()} needs independent samples, so omit split_by, "
                "source.deal and reference.deal."
            )
        self._validate_size()
        task = self.replace(
            n=self.size,
            source=self._resolve_gamma(self.source),
            reference=self._resolve_gamma(self.reference),
        )
        require_memory(120 * task.size, f"A trial with n={task.size:,}", "Lower n=.")
        return task.replace(input_notes=self._describe_unmatched_symbols())

    def _resolve_gamma(self, source: Source) -> Source:
        if not isinstance(source, Hard | Sparse) or source.gamma is not None:
            return source
        if isinstance(source, Hard) and self.eps > (limit := Hard.get_max_gamma(self.size)):
            raise InputError(f"The hard source is at most {limit:g} away; got eps={self.eps:g}.")
        return source.replace(gamma=self.eps)

    def _describe_unmatched_symbols(self) -> tuple[str, ...]:
        alignment = self._alignment
        if alignment.source_elements is None or alignment.reference_elements is None:
            return ()
        assert alignment.symbols is not None
        if not len(unmatched := alignment.symbols[len(alignment.reference_elements) :]):
            return ()
        return (
            f"{len(unmatched):,} of the source's {len(alignment.source_elements):,} symbols, such "
            f"as {unmatched[0][:40]!r}, are not in the reference, where they have probability 0.",
        )

    def draw_reference(self, coins: Coins) -> Array:
        """Return the n probabilities of the reference in one trial."""
        alignment = self._alignment
        return alignment.compute_probabilities(self.reference, alignment.reference_elements, coins)

    def draw(self, coins: Coins) -> Distribution:
        reference, alignment = self.draw_reference(coins.fork("reference")), self._alignment
        probabilities = self.source.perturb_reference(reference, coins)
        if probabilities is None:
            probabilities = alignment.compute_probabilities(
                self.source, alignment.source_elements, coins
            )
        other = Distribution(reference, self._build_reference_table(reference), None)
        return Distribution(probabilities, AliasTable(probabilities), None, other)

    def _build_reference_table(self, reference: Array) -> AliasTable | None:
        return None

    def get_null_probabilities(self, truth: Distribution) -> Array:
        assert truth.reference is not None
        return truth.reference.probabilities

    def cases(self) -> list[Case]:
        """Return the reference itself, and the far sources that exist for it."""
        far_settings: dict[str, dict[str, Any]] = {
            "hard": {"source": "hard"},
            "sparse": {"source": "sparse"},
            "sparse range": {"source": "sparse", "source.layout": "consecutive"},
            "one heavy element": {"source": "sparse", "source.lowered": self.size - 1},
            "missing elements": {"source": "sparse", "source.raised": self.size // 2},
        }
        cases = [Case(EQUAL, {"source": "reference"}, self.alpha)]
        for name, settings in far_settings.items():
            with contextlib.suppress(InputError):
                self.build(settings, self).settled().draw(_FIXED_COINS)
                cases.append(Case(name, settings, self.beta))
        return cases

    def plot(self, figure: "Figure", truth: Distribution, output: str) -> bool:
        axes = figure.subplots()
        self.plot_probabilities(axes, truth, self.get_null_probabilities(truth), "reference")
        axes.set_title(self.format_verdict(truth, output))
        figure.legend(loc="outside lower center", ncols=2)
        return True


class IdentityTesting(ReferenceTesting):
    """Decide whether the players' distribution equals a public reference or is eps from it.

    The answer is "equal" or "far". A protocol gets the n probabilities as `task.reference`, so a
    random reference is the same in every trial.

    >>> IdentityTesting(reference={"a": 3, "b": 1}).settled().public()["reference"]
    array([0.75, 0.25])
    """

    hypothesis: ClassVar[Literal["uniformity", "identity", "closeness"]] = "identity"

    def draw_reference(self, coins: Coins) -> Array:
        return super().draw_reference(_FIXED_COINS)

    def public(self) -> dict[str, Any]:
        return super().public() | {"reference": self.draw_reference(_FIXED_COINS)}


class ClosenessTesting(ReferenceTesting):
    """Decide whether two unknown distributions are equal or at least eps apart.

    Players with an even index hold samples of the source, and the others of the reference. The
    answer is "equal" or "far".

    >>> "reference" in ClosenessTesting(reference="zipf").settled().public()
    False
    """

    hypothesis: ClassVar[Literal["uniformity", "identity", "closeness"]] = "closeness"

    reference: Source = setting(
        Uniform(), "the distribution of the odd players: a name, or a file", secret=True
    )

    def default_players(self) -> int:
        samples = compute_closeness_samples(self.size, self.eps, self.alpha, self.beta)
        return max(2, math.ceil(samples / self.samples_per_player))

    def _build_reference_table(self, reference: Array) -> AliasTable:
        return AliasTable(reference)

    def deal(self, truth: Distribution, index: Array, coins: PlayerCoins) -> dict[str, Any]:
        words = coins.words("sample", self.samples_per_player)
        samples = np.empty(words.shape, np.int64)
        for parity, distribution in enumerate((truth, truth.reference)):
            assert distribution is not None and distribution.alias_table is not None
            rows = slice((parity + index[0]) % 2, None, 2)
            samples[rows] = distribution.alias_table.sample(words[rows])
        return build_sample_columns(samples)
