"""The junta tester of Aliakbarpour, Blais and Rubinfeld (2016), with simulated thresholds."""

import math
from statistics import NormalDist
from typing import ClassVar, Literal

import numpy as np

from protocols.juntas.null_samples import MAX_D, compute_p_values
from simulator import Array, InputError, Player, Players, Protocol, Task, codes, exchange, setting
from simulator.tasks.juntas import JuntaTestingView, Verdict, cell_numbers, list_subsets

MAX_SAMPLES = 10**7
MAX_STEPS = 10**10
MAX_CELLS = 10**6
_REPORTED_CANDIDATE_COUNT = 10


def compute_required_samples(task: JuntaTestingView) -> int:
    """Return the minimum sample size at which a set that is not rejected counts as a junta.

    A far source increases the coincidences of N samples by about N·eps²/√2^(d+1) standard
    deviations. For small d it also increases their variance, and a larger k gives more sets on
    which to be missed. The constants that allow for these are measured, not proved.
    """
    quantile_sum = -NormalDist().inv_cdf(task.alpha) - NormalDist().inv_cdf(task.beta)
    required_shift = quantile_sum * math.sqrt(2 ** (task.d + 1))
    signal = max(1.25 * required_shift, required_shift + 7 * quantile_sum**2)
    return math.ceil(signal * (1 + 0.2 * max(0, task.k - 2)) / task.eps**2)


class JuntaTest(Protocol[JuntaTestingView]):
    """Test for a k-junta: do some k columns leave all the other bits uniform in every cell?

    For each set of k columns, cells are bucketed by ⌊log₂ of their number of samples⌋. Z is the
    largest standardised excess of coincidences in a bucket. The set fails if Z ranks in the top
    alpha among `twins` null samples, which have the same cell sizes and uniform other bits. The
    verdict is "far" if every set fails, and otherwise "junta", or "inconclusive" if samples are too
    few.

    A player with m samples sends m·d bits (`raw`), or the gaps between its sorted samples in a
    Rice code, about d − log₂ m + 1.5 bits each (`sorted`). The output is the same.

    False alarms are at most alpha for any number of samples. Misses become rare at about
    6·2^(d/2)/eps² samples.

    >>> from simulator import run
    >>> run("junta-test", d=12, k=2, source="far").output["verdict"]
    'far'

    Aliakbarpour, Blais and Rubinfeld (2016), on Paninski's (2008) count of values seen once. The
    null samples, and counting equal pairs in dense cells, are departures from them.
    """

    task: ClassVar[str | type[Task]] = "junta-testing"
    revision: ClassVar[int] = 2
    vectorized = True

    message: Literal["raw", "sorted"] = setting("raw", "what players send")
    twins: int | None = setting(
        None, "null samples simulated for a p-value; by default 20/alpha − 1", least=1, most=10**6
    )

    def _get_simulation_count(self, task: JuntaTestingView) -> int:
        return self.twins or math.ceil(20 / task.alpha) - 1

    def _validate_dimension(self, task: JuntaTestingView) -> None:
        if not task.k < task.d <= MAX_D:
            raise InputError(
                f"junta-test needs d above k={task.k} and at most {MAX_D}; got {task.d:,}. "
                "For a table, pick columns with source.columns=a+b."
            )

    def players_needed(self, task: JuntaTestingView) -> int:
        self._validate_dimension(task)
        return math.ceil(1.5 * compute_required_samples(task) / task.samples_per_player)

    def validate(self, task: JuntaTestingView) -> None:
        self._validate_dimension(task)
        simulation_count, sets = self._get_simulation_count(task), math.comb(task.d, task.k)
        if task.alpha * (simulation_count + 1) < 1:
            raise InputError(
                f"With twins={simulation_count} no p-value reaches alpha={task.alpha:g}. "
                f"Use at least {math.ceil(1 / task.alpha) - 1:,}."
            )
        samples, cells = task.players * task.samples_per_player, sets << task.k
        steps = samples * (sets + simulation_count) + 100 * cells * simulation_count
        if samples > MAX_SAMPLES or cells > MAX_CELLS or steps > MAX_STEPS:
            raise InputError(
                f"{samples:,} samples, {cells:,} cells and {simulation_count:,} null samples "
                f"take {steps:.1e} steps. "
                f"The limits are {MAX_SAMPLES:,} samples, {MAX_CELLS:,} cells and "
                f"{MAX_STEPS:.0e} steps. Lower d, k, players or twins."
            )

    def code(self, task: JuntaTestingView) -> codes.Code:
        m = task.samples_per_player
        if self.message == "raw":
            return codes.UInt(task.d, m)
        return codes.Mapped(
            codes.Rice(max(0, round(task.d - math.log2(m) - 0.5)), m),
            lambda samples: np.diff(np.sort(samples, axis=1), prepend=0),
            lambda gaps: np.cumsum(gaps, axis=1),
        )

    @exchange(up=code, droppable=True)
    def samples(self, task: JuntaTestingView, player: Player) -> Array:
        return cell_numbers(player.samples)

    def referee(self, task: JuntaTestingView, players: Players) -> Verdict:
        samples, sets = players.ask(self.samples).values().ravel(), list_subsets(task.d, task.k)
        generator = players.private.generator("twins")
        p_values, statistics = compute_p_values(
            samples, task.d, sets, self._get_simulation_count(task), generator
        )
        best = np.lexsort((statistics, -p_values))[:_REPORTED_CANDIDATE_COUNT]
        verdict = "far" if p_values.max() <= task.alpha else "junta"
        if verdict == "junta" and len(samples) < compute_required_samples(task):
            verdict = "inconclusive"
            players.note(
                f"Too few samples: {len(samples):,} show nothing against a junta, but ruling out "
                f"a distance of eps={task.eps:g} takes about {compute_required_samples(task):,}."
            )
        elif verdict == "junta" and (accepted_count := np.count_nonzero(p_values > task.alpha)) > 1:
            players.note(
                f"{accepted_count:,} sets of columns fit. junta-learn tells which columns matter."
            )
        return Verdict(verdict, sets[best].tolist(), p_values[best].tolist())
