"""Learning a junta: which k bits matter, and how they are distributed."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simulator.config.settings import setting
from simulator.core.task import Case, Metrics
from simulator.files import Matrix
from simulator.tasks.juntas.base import JuntaInstance, JuntaTask, format_columns, get_column_names
from simulator.tasks.juntas.junta import Junta, cell_numbers
from simulator.tasks.juntas.parities import ParitySums, count_odd_parities, count_sets
from simulator.tasks.juntas.view import JuntaView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LABELLED_CELLS = 32


class JuntaLearningView(JuntaView):
    """The public settings of `junta-learning`."""

    delta: float


class JuntaLearning(JuntaTask):
    """Find the k of d bits that a distribution depends on, and learn it to within eps in L1.

    The answer is a `Junta` on at most k columns.
    """

    default_d: ClassVar[int] = 8

    delta: float = setting(0.05, "allowed probability of a larger error", least=1e-12, most=0.5)

    def score(self, truth: JuntaInstance | Matrix, answer: Any) -> Metrics:
        junta = self.validate_junta(answer, self.k)
        if isinstance(truth, Matrix):
            return {"l1_at_least": self._compute_error_lower_bound(truth, junta)}
        return {
            "l1_error": junta.distance(truth.junta),
            "right_set": set(truth.junta.find_relevant_columns()) <= set(junta.columns),
        }

    def _compute_error_lower_bound(self, table: Matrix, junta: Junta) -> float:
        """Return a lower bound on the L1 distance to the table, from statistics of k columns."""
        rows, columns = table.values, list(junta.columns)
        cells = np.bincount(cell_numbers(rows[:, columns]), minlength=2 ** len(columns))
        count_sets(self.width, self.k)
        sums = ParitySums(self.width, self.k, len(rows), count_odd_parities(rows[None], self.k)[0])
        cell_error = float(np.abs(cells / len(rows) - junta.probabilities).sum())
        return max(cell_error, sums.find_strongest_outside(columns))

    def succeeded(self, metrics: Metrics) -> bool | None:
        return metrics["l1_error"] <= self.eps if "l1_error" in metrics else None

    def cases(self) -> list[Case]:
        # The weakest parity bias for which the uniform distribution is not a correct answer.
        parity_settings = {"source": "parity", "source.distance": min(1, round(1.1 * self.eps, 12))}
        return [
            Case("parity", parity_settings, self.delta),
            Case("random-cells", {"source": "random-cells"}, self.delta),
        ]

    def output(self, truth: JuntaInstance | Matrix, answer: Junta) -> dict[str, Any]:
        relevant = answer.columns if answer.relevant is None else answer.relevant
        return {
            "conclusive": not answer.caveat,
            "caveat": answer.caveat,
            "relevant": get_column_names(truth, relevant),
            "columns": get_column_names(truth, answer.columns),
            "probabilities": np.asarray(answer.probabilities, float),
        }

    def describe(self, truth: JuntaInstance | Matrix, output: dict[str, Any]) -> list[str]:
        cells = _format_cell_names(output)
        entries = [
            f"{cell}: {p:.3f}" for cell, p in zip(cells, output["probabilities"], strict=True)
        ]
        return [
            *([f"inconclusive: {output['caveat']}"] if output["caveat"] else []),
            f"columns shown to matter: {format_columns(output['relevant'])}",
            f"best fit, on columns {format_columns(output['columns'])}:",
            "  ".join(entries[:8]) + ("  ..." if len(entries) > 8 else ""),
        ]

    def notes(self, truth: JuntaInstance | Matrix, metrics: Metrics) -> list[str]:
        table_note = (
            "A table has no ground truth. l1_at_least is the largest gap between the answer and "
            "the whole table, in the chosen cells or in any parity of at most k columns."
        )
        return [
            *super().notes(truth, metrics),
            *([table_note] if isinstance(truth, Matrix) else []),
        ]

    def plot(self, figure: "Figure", truth: JuntaInstance | Matrix, output: dict[str, Any]) -> bool:
        from simulator.figures.style import COLOURS, escape_mathtext

        axes, cells = figure.subplots(), _format_cell_names(output)
        positions = np.arange(len(cells))
        axes.bar(positions, output["probabilities"], label="estimate")
        axes.axhline(1 / len(cells), color=COLOURS[6], linestyle=":", label="uniform")
        title = f"Columns shown to matter: {format_columns(output['relevant'])}"
        if isinstance(truth, JuntaInstance):
            actual = truth.junta.compute_marginal(output["columns"]).ravel()
            axes.plot(positions, actual, "o", color=COLOURS[1], label="truth")
            title += f" (truly {format_columns(truth.junta.find_relevant_columns())})"
        if len(cells) <= _MAX_LABELLED_CELLS:
            axes.set_xticks(positions, cells, rotation=90 if len(cells) > 8 else 0)
        title += f"\nInconclusive: {output['caveat']}" if output["caveat"] else ""
        axes.set_title(escape_mathtext(title), wrap=True)
        axes.set(
            xlabel=escape_mathtext(f"bits in {format_columns(output['columns'])}"),
            ylabel="probability",
        )
        figure.legend(loc="outside lower center", ncols=3)
        return True


def _format_cell_names(output: dict[str, Any]) -> list[str]:
    size = len(output["columns"])
    return [format(cell, f"0{size}b") for cell in range(2**size)]
