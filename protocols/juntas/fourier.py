"""The Fourier learner of Aliakbarpour, Blais and Rubinfeld (2016)."""

import math
from typing import ClassVar, Literal

import numpy as np

from protocols.histograms import compute_histograms
from protocols.juntas.evidence import (
    attach_diagnostics,
    compute_estimation_samples,
    compute_search_samples,
)
from protocols.juntas.messages import ParityLearner
from protocols.round_sizes import validate_first_round_size
from simulator import Array, InputError, Player, Players, codes, exchange, setting
from simulator.tasks.dropout import compute_players_to_ask
from simulator.tasks.juntas import Junta, JuntaLearningView, ParitySums, cell_numbers, list_subsets

_MAX_TERMS = 2 * 10**8


def find_best_set(sums: ParitySums, k: int) -> int:
    """Return the first row of `list_subsets` that maximises Σ_{∅≠S⊆J} T_S²."""
    candidates = list_subsets(sums.d, k)
    scores = np.zeros(len(candidates))
    for size in range(1, k + 1):
        for indices in list_subsets(k, size):
            scores += sums.get_sums(candidates[:, indices]).astype(float) ** 2
    return int(scores.argmax())


class JuntaLearn(ParityLearner):
    """Learn a k-junta: take the k columns with the most Fourier weight, and count their cells.

    With T_S the sum over samples of (−1)^(the bits in S), the referee picks the set J of k
    columns that maximises Σ T_S² over S ⊆ J, and answers with the frequencies of J's cells.

    A player with m samples sends:
      raw          m·d bits.
      parity-sums  about ½·log₂ m + 1.5 bits for each set of at most k columns, or ⌈log₂(m+1)⌉ if
                   that is shorter. The estimate is that of raw.
      two-round    in round 1, m·d bits. The others get J in ⌈log₂ C(d,k)⌉ bits, and send their
                   cells (m·k bits) or 2^k − 1 counts of them, whichever is shorter.

    With M sets, 2^(k+3)·ln(2M/delta)/eps² samples find a J within eps of the source, by
    Hoeffding's bound. Far fewer do in practice; the output says if they were too few.

    >>> from simulator import run
    >>> result = run("junta-learn", d=20, k=3, source="parity", players=300)
    >>> result.metrics["right_set"], result.bits.total
    (True, 6000)

    After Aliakbarpour, Blais and Rubinfeld (2016), who count samples and not bits.
    """

    revision: ClassVar[int] = 2

    message: Literal["raw", "two-round", "parity-sums"] = setting("raw", "what players send")
    first_round: int | None = setting(
        None,
        "with two-round, the players who send whole samples; by default what eps needs, "
        "up to half of them",
        least=1,
    )

    def players_needed(self, task: JuntaLearningView) -> int:
        self.validate_size(task, "raw")
        samples = max(compute_search_samples(task), compute_estimation_samples(task))
        return math.ceil(samples / task.samples_per_player) * (1 + (self.message == "two-round"))

    def validate(self, task: JuntaLearningView) -> None:
        self.validate_size(task, self.message)
        if (terms := math.comb(task.d, task.k) * 2**task.k) > _MAX_TERMS:
            raise InputError(
                f"Scoring all sets of k={task.k} out of d={task.d} takes {terms:,} terms, and the "
                f"limit is {_MAX_TERMS:,}. Lower k or d."
            )
        if self.message == "two-round":
            validate_first_round_size(self._get_first_round_size(task), task.players)

    def _get_first_round_size(self, task: JuntaLearningView) -> int:
        required_replies = math.ceil(compute_search_samples(task) / task.samples_per_player)
        return self.first_round or min(
            compute_players_to_ask(required_replies, task.dropout), task.players // 2
        )

    def _sends_counts(self, task: JuntaLearningView) -> bool:
        m = task.samples_per_player
        return ((1 << task.k) - 1) * m.bit_length() < m * task.k

    def get_set_code(self, task: JuntaLearningView) -> codes.Code:
        return codes.Below(math.comb(task.d, task.k))

    def get_cells_code(self, task: JuntaLearningView) -> codes.Code:
        m = task.samples_per_player
        if self._sends_counts(task):
            return codes.Below(m + 1, 2**task.k - 1)
        return codes.UInt(task.k, m)

    @exchange(down=get_set_code, up=get_cells_code, droppable=True)
    def cells(self, task: JuntaLearningView, player: Player, set_index: int) -> Array:
        cells = cell_numbers(player.samples[:, :, list_subsets(task.d, task.k)[set_index]])
        if not self._sends_counts(task):
            return cells
        return compute_histograms(cells, 2**task.k)[:, :-1]

    def _collect_cell_counts(
        self, task: JuntaLearningView, players: Players, set_index: int
    ) -> Array:
        inbox = players.ask(
            self.cells, set_index, who=range(self._get_first_round_size(task), task.players)
        )
        if not self._sends_counts(task):
            return inbox.counts(2**task.k)
        counts = inbox.sum()
        return np.append(counts, inbox.count * task.samples_per_player - counts.sum())

    def referee(self, task: JuntaLearningView, players: Players) -> Junta:
        is_two_round = self.message == "two-round"
        first_round_players = range(self._get_first_round_size(task)) if is_two_round else None
        sums, rows = self.collect_parity_sums(task, players, self.message, first_round_players)
        set_index = find_best_set(sums, task.k)
        columns = list_subsets(task.d, task.k)[set_index].tolist()
        counts = sums.count_cells(columns)
        if is_two_round:
            counts += self._collect_cell_counts(task, players, set_index)
        frequencies = counts / counts.sum() if counts.any() else np.full(2**task.k, 0.5**task.k)
        return attach_diagnostics(task, players, Junta(columns, frequencies), sums, rows, counts)
