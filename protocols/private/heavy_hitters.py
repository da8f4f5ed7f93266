"""Heavy hitters by prefix extension (Wang, Li and Jha, 2019)."""

import math
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from protocols.learning.learner import require_one_sample
from protocols.learning.linear_hash import multiply_matrices
from protocols.learning.randomization import (
    DEFAULT_PRIVACY,
    MAX_PRIVACY,
    MIN_PRIVACY,
    PRIVACY_HELP,
    Randomizer,
)
from protocols.private.local_hashing import get_hashing_rates
from protocols.private.prefix_search import (
    PrefixSearch,
    compute_fingerprints,
    draw_fingerprint_table,
)
from simulator import (
    Array,
    InputError,
    Player,
    PlayerCoins,
    Players,
    Replies,
    Survey,
    Task,
    codes,
    setting,
)
from simulator.tasks.heavy_hitters import HeavyHittersView
from simulator.tasks.keys import Key, KeyFormat

# The probability that the answer has a key that no player holds, with `significant_only`.
_SIGNIFICANCE_LEVEL = 0.05


class PrefixExtension(Survey[HeavyHittersView]):
    """Each player reports one prefix of its key by local hashing; the referee extends the best.

    The players form one group for each byte of a key, and group i reports the first i bytes. The
    referee appends every byte to each candidate prefix, estimates the results from the next group,
    and keeps the best. Each player replies once, so its level is `privacy`. There is no downlink.

    Cost: ℓ bits a player, about log₂(e^privacy + 1). With E = e^privacy and G groups, an estimate
    has a variance of about 4E·G/((E − 1)²·m). A prefix that is dropped is never recovered, and the
    winners' estimates are biased upwards (Wang, Li and Jha, 2019).

    >>> from simulator import run
    >>> result = run(PrefixExtension, source=["pear"] * 6 + ["fig"] * 3 + ["é"], top=2)
    >>> [key for key, estimate in result.output]
    ['pear', 'fig']
    """

    task: ClassVar[str | type[Task]] = "heavy-hitters"
    vectorized = True

    privacy: float = setting(DEFAULT_PRIVACY, PRIVACY_HELP, least=MIN_PRIVACY, most=MAX_PRIVACY)
    message_bits: int = setting(16, "maximum bits in each player's message", least=1, most=16)
    candidates: int | None = setting(
        None, "prefixes kept for each length; by default 8·top, at least 64", least=1, most=10_000
    )
    significant_only: bool = setting(True, "omit keys whose support could be due to noise alone")

    def _compute_noise_variance(self, bits: int) -> float:
        """Return the variance of one report's estimate of a key that no player holds."""
        rates = get_hashing_rates(Randomizer(1 << bits, self.privacy))
        a, b = rates.true_positive, rates.false_positive
        return b * (1 - b) / (a - b) ** 2

    @property
    def _bits(self) -> int:
        return min(range(1, self.message_bits + 1), key=self._compute_noise_variance)

    @property
    def _randomizer(self) -> Randomizer:
        return Randomizer(1 << self._bits, self.privacy)

    def _get_beam_width(self, task: HeavyHittersView) -> int:
        return self.candidates or max(64, 8 * task.top)

    def _draw_matrices(self, coins: PlayerCoins) -> Array:
        return coins.words("matrix", self._bits).view(np.int64)

    def _assign_groups(self, task: HeavyHittersView, index: Array) -> Array:
        # Groups are consecutive, so the referee can process the replies in their order of arrival.
        return np.asarray(index * task.key_bytes // task.players)

    def players_needed(self, task: HeavyHittersView) -> int:
        """Plan for Zipf's law: the last required key must exceed the noise and key `top` + 1."""
        top = min(task.top, task.n)
        harmonic_sum = math.log(task.n) + np.euler_gamma + 1 / (2 * task.n)
        probability = 1 / (harmonic_sum * (top - math.floor(task.eps * top)))
        gap = probability - (top < task.n) / (harmonic_sum * (top + 1))
        tested_count = 256 * self._get_beam_width(task) * task.key_bytes
        threshold = -NormalDist().inv_cdf(_SIGNIFICANCE_LEVEL / tested_count)
        margin = -NormalDist().inv_cdf(task.delta / 2)
        deviation = min(probability / (threshold + margin), gap / (math.sqrt(2) * margin))
        variance = self._compute_noise_variance(self._bits) + 2 * probability
        return math.ceil(variance / deviation**2) * task.key_bytes

    def validate(self, task: HeavyHittersView) -> None:
        require_one_sample(self, task)
        if task.players < task.key_bytes:
            raise InputError(
                f"With key_bytes={task.key_bytes}, {self.get_name()} needs at least "
                f"{task.key_bytes} players, one for each byte; got {task.players}."
            )
        if self._get_beam_width(task) < task.top:
            raise InputError(f"candidates must be at least top={task.top}; got {self.candidates}.")

    def code(self, task: HeavyHittersView) -> codes.Code:
        return codes.UInt(self._bits)

    def message(self, task: HeavyHittersView, player: Player) -> Array:
        table = draw_fingerprint_table(task.coins, task.key_bytes)
        groups = self._assign_groups(task, player.index)
        fingerprints = compute_fingerprints(player.key, groups, table)
        hashes = multiply_matrices(self._draw_matrices(player.public), fingerprints)
        return self._randomizer.randomize_values(hashes, player.private)

    def _search_prefixes(self, task: HeavyHittersView, inbox: Replies) -> PrefixSearch:
        # Not a reducer: the prefixes to count depend on the replies of all earlier groups.
        search = PrefixSearch(
            draw_fingerprint_table(task.coins, task.key_bytes),
            get_hashing_rates(self._randomizer),
            self._get_beam_width(task),
            task.key_type == "text",
        )
        for batch in inbox:
            groups = self._assign_groups(task, batch.index)
            matrices = self._draw_matrices(batch.public)
            for group in range(groups[0], groups[-1] + 1):
                while search.prefix_length < group:
                    search.extend_prefixes()
                rows = slice(*np.searchsorted(groups, [group, group + 1]))
                search.add_reports(matrices[rows], batch.values[rows])
        while search.prefix_length < task.key_bytes:
            search.extend_prefixes()
        return search

    def decide(self, task: HeavyHittersView, inbox: Replies) -> dict[Key, float]:
        search = self._search_prefixes(task, inbox)
        estimates = search.compute_estimates()
        order = np.argsort(-estimates, kind="stable")
        if self.significant_only:
            order = order[search.find_significant(_SIGNIFICANCE_LEVEL)[order]]
            if len(order) < min(task.top, task.n):
                inbox.note(
                    f"Fewer than top={task.top} keys exceed the noise; raise players or privacy."
                )
        key_format = KeyFormat(task.key_type, task.key_bytes)
        return {
            key_format.decode_key(search.prefixes[row]): float(estimates[row])
            for row in order[: task.top]
        }

    def referee(self, task: HeavyHittersView, players: Players) -> Any:
        players.report_resolved(message_bits=self._bits, candidates=self._get_beam_width(task))
        return super().referee(task, players)
