"""The cover method: hypothesis selection among all juntas with cell probabilities on a grid."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from protocols.juntas.evidence import (
    attach_diagnostics,
    compute_estimation_samples,
    compute_search_samples,
)
from protocols.juntas.messages import ParityLearner
from simulator import Array, InputError, Players, jit_compile, setting
from simulator.tasks.juntas import (
    Junta,
    JuntaLearningView,
    JuntaView,
    ParitySums,
    cell_numbers,
    list_subsets,
)

MAX_SETS = 200
# The limit on the number of candidate pairs times the number of cells per comparison.
MAX_COMPARISONS = 4 * 10**9


def list_candidates(d: int, k: int, grid: int) -> list[Array]:
    """Return, for each set of k columns, all rows of 2^k integers that sum to `grid`.

    A junta on fewer than k columns is listed only under the first set that contains them.

    >>> sum(map(len, list_candidates(6, 2, 6)))
    1164
    """
    slot_count = grid + 2**k - 1
    separators = list_subsets(slot_count, 2**k - 1)
    rows = np.diff(separators, prepend=-1, append=slot_count).astype(np.int64) - 1
    tables = rows.reshape(-1, *(2,) * k)
    differences = [np.diff(tables, axis=axis + 1).reshape(len(rows), -1) for axis in range(k)]
    is_relevant = np.column_stack([difference.any(axis=1) for difference in differences])
    return [
        rows[(is_relevant | (columns == np.arange(k))).all(axis=1)]
        for columns in list_subsets(d, k)
    ]


@jit_compile
def _compare_all_pairs(
    left: Array,
    right: Array,
    observed: Array,
    is_same_set: bool,
    left_scores: Array,
    right_scores: Array,
) -> None:
    """Compare every pair. A candidate's scores are its number of losses and its maximum gap."""
    for i in range(len(left)):
        for j in range(i + 1 if is_same_set else 0, len(right)):
            # The discrepancies on the set where left > right, and on the set where right > left.
            left_gap = right_gap = right_own_gap = 0
            for cell in range(len(observed)):
                left_residual, right_residual = (
                    left[i, cell] - observed[cell],
                    right[j, cell] - observed[cell],
                )
                left_gap += left_residual * (left_residual > right_residual)
                right_gap += right_residual * (left_residual > right_residual)
                right_own_gap += right_residual * (right_residual > left_residual)
            left_scores[i, 0] += abs(left_gap) > abs(right_gap)
            right_scores[j, 0] += abs(left_gap) <= abs(right_gap)
            left_scores[i, 1] = max(left_scores[i, 1], abs(left_gap))
            right_scores[j, 1] = max(right_scores[j, 1], abs(right_own_gap))


def select_candidate(sums: ParitySums, k: int, grid: int, rule: str) -> Junta:
    """Return the candidate that `rule` selects. Masses are integers, so ties are exact."""
    sets, rows = list_subsets(sums.d, k).tolist(), list_candidates(sums.d, k, grid)
    set_scores = [np.zeros((len(set_rows), 2), np.int64) for set_rows in rows]
    for a, b in itertools.combinations_with_replacement(range(len(sets)), 2):
        union = sorted({*sets[a], *sets[b]})
        bits = np.indices((2,) * len(union)).reshape(len(union), -1).T
        # In every union, a probability of 1 is grid · samples · 2^k.
        left, right = (
            rows[s].take(cell_numbers(bits[:, np.isin(union, sets[s])]), axis=1)
            * (sums.samples << 2 * k - len(union))
            for s in (a, b)
        )
        _compare_all_pairs(
            left, right, sums.count_cells(union) * (grid << k), a == b, set_scores[a], set_scores[b]
        )
    scores = np.concatenate(set_scores)[:, 0 if rule == "tournament" else 1]
    winner = int(scores.argmin())
    set_indices = np.repeat(np.arange(len(sets)), [len(set_rows) for set_rows in rows])
    return Junta(sets[set_indices[winner]], np.concatenate(rows)[winner] / grid)


class JuntaCover(ParityLearner):
    """Learn a small k-junta by hypothesis selection among all juntas on a grid.

    The H candidates have cell probabilities that are multiples of 1/grid. Two are compared on
    the set A where the first is likelier, by the gap between their mass on A and the samples'.
    `tournament` takes the candidate with most wins, and `min-distance` the one whose largest gap
    is least. Time grows as H², so large cases are rejected.

    A player with m samples sends m·d bits (`raw`), or about ½·log₂ m + 1.5 bits for each set of at
    most 2k columns (`parity-sums`). The estimate is the same.

    With N samples and Δ = √(ln(2H²/delta)/2N), the L1 error is at most 3·opt + 4Δ by minimum
    distance and 9·opt + 16Δ by tournament, where opt ≤ 2^k/(2·grid) is the best candidate's.

    >>> from simulator import run
    >>> run("junta-cover", d=6, k=2, source="parity", players=2000).metrics["l1_error"]
    0.0

    Aliakbarpour, Blais and Rubinfeld (2016); the two rules are in Devroye and Lugosi (2001).
    """

    revision: ClassVar[int] = 2
    defaults: ClassVar[Mapping[str, Any]] = {"k": 2}

    message: Literal["raw", "parity-sums"] = setting("raw", "what players send")
    grid: int | None = setting(
        None, "probabilities are multiples of 1/grid; by default 2^k/(2·eps)", least=1
    )
    rule: Literal["min-distance", "tournament"] = setting(
        "min-distance", "how the winner is chosen"
    )

    def get_order(self, task: JuntaView) -> int:
        return min(2 * task.k, task.d)

    def _get_grid(self, task: JuntaLearningView) -> int:
        return self.grid or math.ceil(2**task.k / (2 * task.eps))

    def _validate_candidate_count(self, task: JuntaLearningView) -> None:
        sets, grid = math.comb(task.d, task.k), self._get_grid(task)
        count = sets * math.comb(grid + 2**task.k - 1, 2**task.k - 1)
        limit = math.isqrt(2 * MAX_COMPARISONS >> self.get_order(task))
        if sets > MAX_SETS or count > limit:
            size = f"{count:,}" if count < 10**15 else f"about 10^{round(math.log10(count))}"
            raise InputError(
                f"d={task.d}, k={task.k} and grid={grid} give {size} candidates on {sets:,} sets "
                f"of columns; junta-cover can compare {limit:,} on {MAX_SETS}. "
                "Lower d, k or grid, or use junta-learn."
            )

    def players_needed(self, task: JuntaLearningView) -> int:
        self._validate_candidate_count(task)
        # The grid accounts for a part of the allowed error.
        samples = max(compute_search_samples(task), 4 * compute_estimation_samples(task))
        return math.ceil(samples / task.samples_per_player)

    def validate(self, task: JuntaLearningView) -> None:
        self._validate_candidate_count(task)
        self.validate_size(task, self.message)

    def referee(self, task: JuntaLearningView, players: Players) -> Junta:
        sums, rows = self.collect_parity_sums(task, players, self.message)
        winner = select_candidate(sums, task.k, self._get_grid(task), self.rule)
        counts = sums.count_cells(winner.columns)
        answer = attach_diagnostics(task, players, winner, sums, rows, counts)
        if answer.caveat:
            return answer
        # `noise` bounds the frequencies' distance from the source; `gap` is the winner's from them.
        noise = task.eps * math.sqrt(compute_estimation_samples(task) / sums.samples)
        gap = float(np.abs(counts / sums.samples - winner.probabilities).sum())
        if math.hypot(gap, noise) <= task.eps:
            return answer
        players.note(
            f"The winner is {gap:.3g} in L1 from its cells' frequencies, and they may be "
            f"{noise:.3g} from the source. Raise grid or players to reach eps={task.eps:g}."
        )
        return replace(answer, caveat="too coarse a grid" if gap > noise else "too few samples")
