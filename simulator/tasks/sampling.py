"""The base of learning and testing: players hold samples of one unknown distribution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import Ragged, take
from simulator.config.settings import Part, setting
from simulator.core.task import Metrics, Task, View
from simulator.errors import InputError
from simulator.limits import MAX_DOMAIN_SIZE, MAX_SAMPLES_PER_PLAYER, require_memory
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.alias import AliasTable
from simulator.tasks.sites import generate_site_variants, shuffle_site_samples, validate_site_sizes
from simulator.tasks.sources import Hard, Observed, Source, Uniform

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SIZE = 256
# Large enough to amortise Python's overhead, small enough to stay in the processor's cache.
BLOCK_SAMPLES = 2**18
# Assigned samples are held in memory, and NumPy draws without replacement from under 10⁹ items.
MAX_ASSIGNED_SAMPLES, MAX_POPULATION_SIZE = 10**8, 10**9 - 1
_MAX_PRIVACY_INPUTS = 1024


class SamplingView(View):
    """The public settings of a task on samples. If `is_split`, it has no `samples_per_player`."""

    n: int
    eps: float
    samples_per_player: int


def is_split(task: SamplingView) -> bool:
    """Return whether the players are sites, as with `split_by`, whose sizes are not public."""
    return not hasattr(task, "samples_per_player")


@dataclass(frozen=True)
class Distribution:
    """The ground truth of a trial.

    Attributes:
        alias_table: The sampler of `probabilities`, if the players draw independent samples.
        assigned_samples: Otherwise each player's samples; a `Ragged` with `split_by`.
        reference: The distribution that an identity or closeness test compares it with.
    """

    probabilities: Array
    alias_table: AliasTable | None
    assigned_samples: Array | Ragged | None
    reference: "Distribution | None" = None


def build_sample_columns(samples: Array) -> dict[str, Array]:
    """Return the result of `deal` for a matrix with a row of samples per player."""
    if samples.shape[1] > 1:
        return {"samples": samples}
    return {"sample": samples[:, 0], "samples": samples}


class Sampling(Task[Distribution]):
    """Players hold `samples`, a row each, and also `sample` if a row has only one.

    With `split_by` the rows differ in length, and the truth is the frequencies of all of them.
    Only a protocol with the class attribute `handles_sites = True` accepts that.
    """

    budget_settings: ClassVar[tuple[str, ...]] = ("players", "samples_per_player")

    n: int | None = setting(
        None,
        f"number of elements; by default {DEFAULT_SIZE}, or as many as the data have",
        least=1,
        most=MAX_DOMAIN_SIZE,
    )
    eps: float = setting(0.1, "allowed L1 error", least=1e-9, most=2)
    source: Source = setting(Uniform(), "the distribution: a name, or a file of data", secret=True)
    samples_per_player: int = setting(
        1, "samples that each player holds", least=1, most=MAX_SAMPLES_PER_PLAYER
    )
    split_by: Any = setting(
        None, "column of the source whose values name the players, as sites", secret=True
    )

    @property
    def resource_setting(self) -> str | None:  # type: ignore[override]
        return "players" if self.split_by is None else None

    @property
    def size(self) -> int:
        """The number of elements."""
        if self.n is not None:
            return self.n
        observed = self._observed
        return DEFAULT_SIZE if observed is None else len(observed.symbol_counts.symbols)

    @property
    def has_assigned_samples(self) -> bool:
        """Whether observed samples are partitioned among the players, and so are dependent."""
        return self.split_by is not None or (self._observed is not None and self._observed.deal)

    @property
    def _observed(self) -> Observed | None:
        return self.source if isinstance(self.source, Observed) else None

    def get_observed_sources(self) -> list[Observed]:
        """Return the sources that are the user's data."""
        return [] if self._observed is None else [self._observed]

    def get_symbols(self) -> Array | None:
        """Return the symbols of the elements, or None if the elements are only indices."""
        return None if self._observed is None else self._observed.symbol_counts.symbols

    def get_default_gamma(self) -> float:
        """Return the default L1 distance of the hard source from uniform."""
        raise NotImplementedError

    def get_hard_instance_distance(self) -> float | None:
        return min(1.0, self.get_default_gamma())

    def settled(self) -> Self:
        if self.split_by is not None:
            return self._resolve_sites()
        if self._observed is not None and self._observed.split_by is not None:
            return self.replace(source=self._observed.replace(split_by=None)).settled()
        n, source, players = self.size, self.source, self.players
        if isinstance(source, Hard):
            gamma = self.get_default_gamma() if source.gamma is None else source.gamma
            if gamma > (max_gamma := Hard.get_max_gamma(n)):
                raise InputError(
                    f"With n={n} the hard source is at most {max_gamma:g} from uniform, not "
                    f"{gamma:g}. Lower {'eps' if source.gamma is None else 'source.gamma'}."
                )
            source = source.replace(gamma=gamma)
        if isinstance(source, Observed):
            n = self._count_symbols(source)
            players = self._resolve_player_count(source) if source.deal else players
        return self.replace(n=n, source=source, players=players)

    def _count_symbols(self, source: Observed) -> int:
        """Return the number of symbols of `source`, which must agree with any given `n`."""
        if self.n not in (None, symbol_count := len(source.symbol_counts.symbols)):
            raise InputError(
                f"The source has {symbol_count:,} symbols, but n={self.n}. Leave n out."
            )
        return symbol_count

    def _resolve_sites(self) -> Self:
        if (source := self._observed) is None:
            raise InputError(
                f"split_by needs a table, but source={self.source.get_name()} has no rows. Give "
                "source=FILE and source.column=."
            )
        if source.deal:
            raise InputError("split_by assigns each row to its site, so omit source.deal.")
        if source.split_by is not self.split_by:
            source = source.replace(split_by=self.split_by)
        validate_site_sizes(source.sites)
        if self.players not in (None, site_count := len(source.sites.names)):
            raise InputError(
                f"split_by makes {site_count:,} players, but players={self.players:,}. "
                "Leave players out."
            )
        n, notes = self._count_symbols(source), source.sites.notes
        return self.replace(n=n, source=source, players=site_count, input_notes=notes)

    def public(self) -> dict[str, Any]:
        public = super().public()
        if self.split_by is not None:
            del public["samples_per_player"]
        return public

    def validate_protocol(self, protocol: Part) -> None:
        if self.split_by is None:
            return
        if not getattr(protocol, "handles_sites", False):
            raise InputError(
                f"{protocol.get_name()} assumes that all players hold equally many samples of one "
                "distribution, so split_by would bias it. Use pooled-histogram, multiset or "
                "send-sample, or a protocol that declares handles_sites = True."
            )
        default = getattr(protocol, "defaults", {}).get("samples_per_player")
        if self.samples_per_player not in (1, default):
            raise InputError("With split_by each site holds its rows, so omit samples_per_player.")

    def _resolve_player_count(self, source: Observed) -> int:
        """Return `players`, by default the maximum for which the source has enough samples."""
        counts, samples_per_player = source.symbol_counts.counts, self.samples_per_player
        if (counts % 1).any() or counts.sum() > MAX_POPULATION_SIZE:
            raise InputError(
                "source.deal needs integer counts that add up to at most "
                f"{MAX_POPULATION_SIZE:,}. Without it, samples are drawn with replacement."
            )
        available_count = min(int(counts.sum()), MAX_ASSIGNED_SAMPLES)
        players = self.players or max(1, available_count // samples_per_player)
        if players * samples_per_player > available_count:
            raise InputError(
                f"players={players:,} and samples_per_player={samples_per_player:,} need "
                f"{players * samples_per_player:,} samples, but only {available_count:,} can be "
                "assigned. Lower either, or sample with replacement with source.deal=false."
            )
        return players

    def get_player_sample_count(self) -> int:
        if self.split_by is None:
            return self.samples_per_player
        assert self._observed is not None and self.players is not None
        return -(-int(self._observed.symbol_counts.counts.sum()) // self.players)

    def block_size(self) -> int:
        if self.split_by is not None:
            return super().block_size()
        return self.compute_block_size(BLOCK_SAMPLES // self.samples_per_player)

    def draw(self, coins: Coins) -> Distribution:
        # Building the alias table peaks at 40 bytes per element. A sample needs its random word
        # and its value.
        require_memory(
            max(40 * self.size, 16 * self.samples_per_player),
            f"A trial with n={self.size:,} and samples_per_player={self.samples_per_player:,}",
            "Lower n= or samples_per_player=.",
        )
        probabilities = self.source.probabilities(self.size, coins)
        if not self.has_assigned_samples:
            return Distribution(probabilities, AliasTable(probabilities), None)
        assert self._observed is not None and self.players is not None
        if self.split_by is not None:
            samples = shuffle_site_samples(self._observed.sites, coins)
            return Distribution(probabilities, None, samples)
        generator = coins.generator("deal")
        population = self._observed.symbol_counts.counts.astype(np.int64)
        sample_counts = generator.multivariate_hypergeometric(
            population, self.players * self.samples_per_player
        )
        assigned_samples = np.repeat(np.arange(self.size, dtype=np.int32), sample_counts)
        generator.shuffle(assigned_samples)
        return Distribution(probabilities, None, assigned_samples.reshape(self.players, -1))

    def generate_site_variants(
        self, truth: Distribution, coins: Coins
    ) -> Iterator[tuple[str, Distribution]]:
        """Yield named ground truths in which the sites hold other rows; none without `split_by`."""
        if isinstance(truth.assigned_samples, Ragged):
            for name, samples in generate_site_variants(truth.assigned_samples, self.size, coins):
                counts = np.bincount(samples.items, minlength=self.size)
                yield name, Distribution(counts / counts.sum(), None, samples)

    def deal(self, truth: Distribution, index: Array, coins: PlayerCoins) -> dict[str, Any]:
        if isinstance(truth.assigned_samples, Ragged):
            return {"samples": take(truth.assigned_samples, index)}
        if truth.alias_table is not None:
            samples = truth.alias_table.sample(coins.words("sample", self.samples_per_player))
        else:
            assert truth.assigned_samples is not None
            samples = truth.assigned_samples[index].astype(np.int64)
        return build_sample_columns(samples)

    def get_privacy_inputs(self, coins: Coins) -> dict[str, Any]:
        """Return the inputs that the privacy rule compares: players that hold only one element."""
        count = max(2, min(_MAX_PRIVACY_INPUTS, BLOCK_SAMPLES // self.samples_per_player))
        drawn = coins.generator("elements").choice(self.size, min(self.size, count), replace=False)
        # The first two are the ends of the range, where an off-by-one error would be.
        elements = np.array([*dict.fromkeys([0, self.size - 1, *drawn.tolist()])][:count])
        samples = np.repeat(elements[:, None], self.samples_per_player, axis=1)
        if self.split_by is None:
            return build_sample_columns(samples)
        return {"samples": Ragged(samples.ravel(), np.full(len(samples), samples.shape[1]))}

    def symbols(self, elements: Sequence[int] | Array) -> list[str]:
        """Look up the symbols of the source's data.

        Args:
            elements: Indices below n.

        Returns:
            One string per index; the index itself if the source has no symbols.

        >>> Sampling(source=["pear", "apple", "pear"]).symbols([1])
        ['pear']
        """
        names = self.get_symbols()
        return [str(x if names is None or x >= len(names) else names[x]) for x in elements]

    def get_input_summaries(self) -> list[dict[str, Any]]:
        summaries = (source.symbol_counts.summary for source in self.get_observed_sources())
        return [summary for summary in summaries if summary]

    def notes(self, truth: Distribution, metrics: Metrics) -> list[str]:
        dropped_count = sum(s.symbol_counts.dropped_rows for s in self.get_observed_sources())
        note = f"Rows of the source left out for a missing value: {dropped_count:,}."
        return [note] if dropped_count else []

    def plot_probabilities(
        self, axes: "Axes", truth: Distribution, estimate: Array | None, name: str = "estimate"
    ) -> None:
        """Plot the true distribution and `estimate`, labelled `name`. Symbols are ranked."""
        from simulator.figures.style import escape_mathtext

        n, p, has_symbols = self.size, truth.probabilities, self.get_symbols() is not None
        order = np.argsort(-p, kind="stable") if has_symbols else np.arange(n)
        is_skewed = n > 40 and p.max() > 30 / n and bool((np.diff(p[order]) <= 0).all())
        # More than 4,000 points are indistinguishable, and make vector files large.
        make_grid = np.geomspace if is_skewed else np.linspace
        ranks = np.arange(n) if n <= 4000 else np.unique(make_grid(1, n, 4000).astype(int)) - 1
        x, elements = ranks + (has_symbols or is_skewed), order[ranks]
        if n <= 40:
            axes.bar(x, p[elements], color="0.8", label="truth")
        else:
            axes.plot(x, p[elements], ".", color="0.15", markersize=2, label="truth", zorder=3)
        if estimate is not None:
            nonpositive_count = int((estimate <= 0).sum()) if is_skewed else 0
            label = (
                f"{name} ({nonpositive_count:,} at or below 0 not shown)"
                if nonpositive_count
                else name
            )
            axes.plot(x, estimate[elements], "o", markersize=5 if n <= 40 else 2.5, label=label)
        axes.set(xlabel="rank" if has_symbols or is_skewed else "element", ylabel="probability")
        if has_symbols and n <= 40:
            names = [escape_mathtext(symbol[:24]) for symbol in self.symbols(elements)]
            axes.set_xticks(x, names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_xlabel("")
        if is_skewed:
            axes.set_xscale("log")
            axes.set_yscale("log", nonpositive="mask")
        else:
            axes.set_ylim(min(0, axes.dataLim.y0 * 1.1), axes.dataLim.y1 * 1.1)
