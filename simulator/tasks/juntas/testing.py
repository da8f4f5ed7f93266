"""Testing whether a distribution is a k-junta or far from every one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.errors import RunError
from simulator.files import Matrix
from simulator.tasks.juntas.base import JuntaInstance, JuntaTask, format_columns, get_column_names
from simulator.tasks.juntas.sources import Cells, JuntaSource
from simulator.tasks.juntas.view import JuntaView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VERDICT_DESCRIPTIONS = {
    "junta": "junta: the samples fit one on columns {columns}",
    "far": "far: no junta on {k} columns fits the samples",
    "inconclusive": "inconclusive: too few samples to tell a junta from a far distribution",
}
_ROUNDING_TOLERANCE = 1e-9


class JuntaTestingView(JuntaView):
    """The public settings of `junta-testing`."""

    alpha: float
    beta: float


@dataclass(frozen=True, eq=False)
class Verdict:
    """A tester's answer.

    Attributes:
        verdict: "junta", "far" or "inconclusive".
        candidates: Sets of k columns, the best fitting first.
        p_values: For each candidate, of the hypothesis that the source is a junta on it.
    """

    verdict: str
    candidates: Sequence[Sequence[int]] = ()
    p_values: Sequence[float] = ()


class JuntaTesting(JuntaTask):
    """Distinguish a k-junta on d bits from a distribution at distance eps from all k-juntas.

    The answer is a `Verdict`, or only its string. An error is a false alarm or a miss: "far" for a
    junta, or anything else for a far source.
    """

    default_d: ClassVar[int] = 12

    k: int = setting(2, "number of bits that may matter", least=1, most=6)
    eps: float = setting(0.5, "L1 distance that counts as far", least=1e-6, most=1)
    source: JuntaSource = setting(Cells(), "the distribution, or a 0/1 table", secret=True)
    alpha: float = setting(
        0.05, "maximum probability of calling a junta far", least=1e-6, below=0.5
    )
    beta: float = setting(
        0.05, "maximum probability of missing a far source", least=1e-6, below=0.5
    )

    def score(self, truth: JuntaInstance | Matrix, answer: Any) -> Metrics:
        answer = _validate_verdict(answer)
        if isinstance(truth, Matrix):
            return {"rejected": int(answer.verdict == "far")}
        distance = truth.junta.compute_distance_to_juntas(self.k)
        correct_verdicts = {"junta"} if distance < self.eps - _ROUNDING_TOLERANCE else set()
        correct_verdicts |= {"far"} if distance > 0 else set()
        return {
            "error": int(("far" if answer.verdict == "far" else "junta") not in correct_verdicts),
            "correct": answer.verdict in correct_verdicts,
            "distance": round(distance, 12),
        }

    def succeeded(self, metrics: Metrics) -> bool | None:
        return not metrics["error"] if "error" in metrics else None

    def cases(self) -> list[Case]:
        return [
            Case("junta", {"source": "cells"}, self.alpha),
            Case("far", {"source": "far"}, self.beta),
            # Equal cell probabilities minimise the number of coincidences.
            Case("far with equal cells", {"source": "far", "source.weights": (1,)}, self.beta),
        ]

    def output(self, truth: JuntaInstance | Matrix, answer: Any) -> dict[str, Any]:
        answer = _validate_verdict(answer)
        candidates = [get_column_names(truth, columns) for columns in answer.candidates]
        return {
            "verdict": answer.verdict,
            "columns": candidates[0] if candidates and answer.verdict == "junta" else [],
            "candidates": candidates,
            "p_values": [float(p) for p in answer.p_values],
        }

    def describe(self, truth: JuntaInstance | Matrix, output: dict[str, Any]) -> list[str]:
        description = _VERDICT_DESCRIPTIONS[output["verdict"]].format(
            columns=format_columns(output["columns"]), k=self.k
        )
        return [description + "".join(f" (p = {p:.3g})" for p in output["p_values"][:1])]

    def notes(self, truth: JuntaInstance | Matrix, metrics: Metrics) -> list[str]:
        notes = super().notes(truth, metrics)
        if isinstance(truth, Matrix):
            notes.append(
                "A table has no ground truth, so the verdict is not scored. Rows are assumed "
                "to be independent: a row entered twice counts as evidence against a junta."
            )
        elif 0 < metrics["distance"] < self.eps - _ROUNDING_TOLERANCE:
            notes.append(
                "The source is no junta but is nearer than eps, so either verdict is right."
            )
        return notes

    def plot(self, figure: "Figure", truth: JuntaInstance | Matrix, output: dict[str, Any]) -> bool:
        from simulator.figures.style import COLOURS, escape_mathtext

        if not output["candidates"]:
            return False
        axes, positions = figure.subplots(), np.arange(len(output["candidates"]))
        axes.plot(output["p_values"], positions, "o")
        axes.axvline(self.alpha, color=COLOURS[1], label=f"alpha = {self.alpha:g}")
        axes.set_yticks(
            positions,
            [escape_mathtext(format_columns(columns)) for columns in output["candidates"]],
        )
        axes.set(xscale="log", xlabel="p-value", ylabel="best fitting sets of columns")
        axes.set_xlim(right=1.2)
        axes.set_title(f"Verdict: {output['verdict']}")
        axes.invert_yaxis()
        axes.legend(loc="lower right")
        return True


def _validate_verdict(answer: object) -> Verdict:
    verdict = Verdict(answer) if isinstance(answer, str) else answer
    if not isinstance(verdict, Verdict) or verdict.verdict not in _VERDICT_DESCRIPTIONS:
        raise RunError(
            f"The answer must be one of {', '.join(_VERDICT_DESCRIPTIONS)}; got {answer!r}."
        )
    return verdict
