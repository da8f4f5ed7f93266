"""The public settings of the junta tasks."""

from simulator.core.task import View


class JuntaView(View):
    """The public settings that junta learning and testing have in common."""

    d: int
    k: int
    eps: float
    samples_per_player: int
