"""Distributions on d bits that depend on only k of them. See docs/juntas.md."""

from simulator.tasks.juntas.junta import Junta, cell_numbers
from simulator.tasks.juntas.learning import JuntaLearning, JuntaLearningView
from simulator.tasks.juntas.parities import ParitySums, count_odd_parities, count_sets, list_subsets
from simulator.tasks.juntas.sources import Cells, Far, JuntaSource, Parity, RandomCells
from simulator.tasks.juntas.testing import JuntaTesting, JuntaTestingView, Verdict
from simulator.tasks.juntas.view import JuntaView

__all__ = [
    "Cells",
    "Far",
    "Junta",
    "JuntaLearning",
    "JuntaLearningView",
    "JuntaSource",
    "JuntaTesting",
    "JuntaTestingView",
    "JuntaView",
    "Parity",
    "ParitySums",
    "RandomCells",
    "Verdict",
    "cell_numbers",
    "count_odd_parities",
    "count_sets",
    "list_subsets",
]
