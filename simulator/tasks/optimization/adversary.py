"""What `byzantine=` players know: the rows of every honest player."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from simulator.arrays import Array
from simulator.errors import RunError
from simulator.tasks.optimization.shards import Shards


@dataclass(frozen=True, eq=False)
class Adversary:
    """`player.adversary` of a block. Only attackers may read `honest_shards`."""

    is_attacker: Array
    _honest_shards: Shards

    def __len__(self) -> int:
        return len(self.is_attacker)

    def __getitem__(self, rows: Array | slice) -> "Adversary":
        return replace(self, is_attacker=self.is_attacker[rows])

    def __iter__(self) -> Iterator["Adversary"]:
        return (self[row : row + 1] for row in range(len(self)))

    @property
    def honest_shards(self) -> Shards:
        if not self.is_attacker.any():
            raise RunError("Only an attacker can read player.adversary.honest_shards")
        return self._honest_shards
