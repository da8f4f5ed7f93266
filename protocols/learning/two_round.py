"""A pilot round, then a Huffman code built from its samples."""

from typing import ClassVar

import numpy as np

from protocols.learning.learner import Learner, require_one_sample
from protocols.learning.multiset import MultisetCode
from simulator import Array, InputError, Link, Player, Players, codes, exchange, setting
from simulator.tasks.learning import LearningView


class TwoRound(Learner):
    """A pilot group sends its samples; the others use a Huffman code built from them.

    The referee broadcasts the pilot's samples as a multiset, and everyone builds the same code.
    The channel is `broadcast` by default, so that message is counted once.

    Cost: ⌈log₂ n⌉ bits for a pilot player, the broadcast, and a little over the entropy of p for
    each other player. The error is that of send-sample. It saves bits only if p is skewed.

    >>> from simulator import run
    >>> run(TwoRound, n=256, source="zipf", players=20_000).bits.total < 7 * 20_000
    True
    """

    defaults: ClassVar = {"channel": "broadcast"}

    pilot: int | None = setting(
        None, "players in the first round; by default 2·n, or half of all if that is fewer", least=1
    )

    def _get_pilot_size(self, task: LearningView) -> int:
        return self.pilot or min(2 * task.n, -(-task.players // 2))

    def players_needed(self, task: LearningView) -> int:
        return max(super().players_needed(task), self.pilot or 1)

    def validate(self, task: LearningView) -> None:
        require_one_sample(self, task)
        if self._get_pilot_size(task) > task.players:
            raise InputError(f"pilot must be at most players={task.players}; got {self.pilot}.")

    @exchange(up=codes.Below("n"), droppable=True)
    def plain(self, task: LearningView, player: Player) -> Array:
        return player.sample

    def get_pilot_code(self, task: LearningView) -> codes.Code:
        return MultisetCode(task.n, self._get_pilot_size(task))

    def get_huffman_code(self, task: LearningView, link: Link) -> codes.Code:
        # The pseudocount gives a codeword to elements that are absent from the pilot.
        return codes.Huffman(np.bincount(link.down, minlength=task.n) + 0.5)

    @exchange(down=get_pilot_code, up=get_huffman_code, droppable=True)
    def coded(self, task: LearningView, player: Player, pilot: Array) -> Array:
        return player.sample

    def referee(self, task: LearningView, players: Players) -> Array:
        pilot_size = self._get_pilot_size(task)
        pilot = players.ask(self.plain, who=range(pilot_size)).values()
        counts = np.bincount(pilot, minlength=task.n)
        if pilot_size < task.players:
            # Repeat samples in place of dropped replies, since the broadcast has a fixed size.
            replies = players.ask(
                self.coded, np.resize(pilot, pilot_size), who=range(pilot_size, task.players)
            )
            counts += replies.counts(task.n)
        return self.estimate_from_counts(task, counts)
