import dataclasses

import numpy as np
import pytest

from simulator import Protocol, codes, exchange, run


@pytest.mark.parametrize(("is_constructed", "expected_bits"), [(False, 0), (True, 10)])
def test_only_a_drawn_subset_is_uncounted(is_constructed, expected_bits):
    class AsksSubset(Protocol):
        task, adaptive = "learning", True

        @exchange(up=codes.Bit())
        def send_bit(self, task, player):
            return player.sample > 0

        def referee(self, task, players):
            subset = players.sample(1)
            if is_constructed:
                subset = dataclasses.replace(subset, index=np.array([3]))
            players.ask(self.send_bit, who=subset)
            return np.full(task.n, 1 / task.n)

    # The only step takes no bits to announce, and a chosen subset takes one bit per player.
    assert run(AsksSubset, n=2, players=10).bits.down == expected_bits
