"""Adaptive Huffman coding over the blackboard."""

from typing import ClassVar

import numpy as np

from protocols.learning.learner import Learner, require_one_sample
from simulator import Array, Link, Player, Players, codes, exchange, setting
from simulator.tasks.learning import LearningView


class SequentialHuffman(Learner):
    """Players reply in waves, each in a Huffman code built from what is on the blackboard.

    All players read the earlier messages, so the code improves with no downlink. Each wave doubles
    the number of players that have replied, so the number of rounds is logarithmic.

    Cost: about log₂ n bits a player in the first wave, falling towards the entropy of p. The error
    is that of send-sample. On the uniform source nothing is saved.

    >>> from simulator import run
    >>> result = run(SequentialHuffman, n=256, source="zipf", players=20_000)
    >>> result.bits.up < 7 * 20_000, result.bits.down, result.rounds
    (True, 0, 8)
    """

    defaults: ClassVar = {"channel": "blackboard"}

    first_wave: int | None = setting(None, "players in the first wave; by default n", least=1)

    def validate(self, task: LearningView) -> None:
        require_one_sample(self, task)

    def get_blackboard_code(self, task: LearningView, link: Link) -> codes.Code:
        # The pseudocount gives unseen elements a codeword.
        return codes.Huffman(link.board.counts(task.n) + 0.5)

    @exchange(up=get_blackboard_code, droppable=True)
    def speak(self, task: LearningView, player: Player) -> Array:
        return player.sample

    def referee(self, task: LearningView, players: Players) -> Array:
        counts = np.zeros(task.n, np.int64)
        start, end = 0, self.first_wave or task.n
        while start < task.players:
            wave = range(start, min(end, task.players))
            counts += players.ask(self.speak, who=wave).counts(task.n)
            start, end = end, 2 * end
        return self.estimate_from_counts(task, counts)
