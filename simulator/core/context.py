"""Everything that both ends of every link know before the first message."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simulator.arrays import Array, get_index_range, make_read_only_view
from simulator.codes import Below, Code
from simulator.codes.batches import make_read_only
from simulator.config.settings import Settings, setting
from simulator.core.hooks import Hooks
from simulator.core.protocol import CodeSource, Protocol, Step, Survey
from simulator.core.view import View
from simulator.errors import RunError
from simulator.randomness import Coins

Channel = Literal["private", "broadcast", "blackboard"]
# The messages of one survey block hold at most this many elements, unless the block is minimal.
_MAX_BLOCK_ELEMENTS = 2**21
_MIN_BLOCK_SIZE = 16


class RunSettings(Settings):
    """The settings of a run that belong to neither its task nor its protocol."""

    rounds: int | None = setting(
        None, "maximum number of rounds; an iterative protocol stops there", least=1
    )
    channel: Channel = setting(
        "private",
        "private charges downlink per recipient; broadcast, once; "
        "blackboard also lets players read earlier messages",
    )
    max_bits: int | None = setting(None, "budget for each player's message", least=0)
    dropout: float = setting(
        0.0, "probability that an asked player fails to reply", least=0, below=1
    )
    blocks: int = setting(
        1,
        "partition the players into at least this many blocks, for more actors",
        least=1,
        most=10**6,
    )


@dataclass(frozen=True)
class RunContext:
    """The public part of a run. It holds no data, so a transcript can be replayed from it."""

    protocol: Protocol
    public: Mapping[str, Any]
    conditions: RunSettings
    block_size: int
    seed: int
    trial: int
    hooks: Hooks | None = None
    # A non-zero value changes the coins of the ground truth and the data, and no others.
    data_variant: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def derive_coins(self, purpose: str) -> Coins:
        """Return the root coins of one purpose, such as "public", "private" or "data"."""
        coins = Coins.from_seed(self.seed, self.trial, purpose)
        is_varied = self.data_variant and purpose in ("truth", "data")
        return coins.fork(self.data_variant) if is_varied else coins

    @cached_property
    def public_coins(self) -> Coins:
        return self.derive_coins("public")

    @cached_property
    def private_coins(self) -> Coins:
        return self.derive_coins("private")

    @cached_property
    def view(self) -> View:
        public = {name: make_read_only(value) for name, value in self.public.items()}
        return View(public, self.derive_coins("common"))

    @cached_property
    def steps(self) -> dict[str, Step]:
        return self.protocol.get_declared_steps()

    @cached_property
    def step_code(self) -> Code:
        """The code in which an adaptive protocol sends the index of its next step."""
        return Below(len(self.steps))

    @property
    def block_count(self) -> int:
        return -(-self.view.players // self.block_size)

    def limit_block_size(self) -> "RunContext":
        """Return the context with smaller blocks, if `blocks=` or long messages need them."""
        size = min(self.block_size, max(1, self.view.players // self.conditions.blocks))
        if isinstance(self.protocol, Survey) and size > _MIN_BLOCK_SIZE:
            size = min(
                size,
                max(_MIN_BLOCK_SIZE, _MAX_BLOCK_ELEMENTS // self._estimate_message_element_count()),
            )
        return self if size == self.block_size else replace(self, block_size=size)

    def _estimate_message_element_count(self) -> int:
        try:
            code = self.build_code("message", "up", None)
        except Exception:  # The code needs a link, or the run will raise this error with context.
            return 1
        return 1 if code is None else max(1, code.estimate_element_count())

    def get_player_indices(self, block: int, rows: Array | None = None) -> Array:
        """Return the player indices of `block`, or of its `rows` if given."""
        first = block * self.block_size
        if rows is None:
            return get_index_range(first, self.count_players(block))
        return make_read_only_view(first + rows)

    def count_players(self, block: int, rows: Array | None = None) -> int:
        """Return the length of `get_player_indices`, without creating the array."""
        if rows is not None:
            return len(rows)
        return min(self.block_size, self.view.players - block * self.block_size)

    def select_responding_rows(self, step: str, exchange_number: int, index: Array) -> Array | None:
        """Return the positions in `index` of the players that reply; None if all must."""
        mask = None if self.hooks is None else self.hooks.select_replying(index)
        if self.conditions.dropout and self.steps[step].droppable:
            draws = (
                self.derive_coins("dropout")
                .fork(exchange_number)
                .for_players(index)
                .uniform("reply")
            )
            mask = (draws >= self.conditions.dropout) & (True if mask is None else mask)
        return None if mask is None else np.flatnonzero(mask)

    def build_code(self, step: str, direction: Literal["down", "up"], link: Any) -> Code | None:
        """Return the code of one direction of a step, for the players on `link`."""
        if (step, direction) not in self._code_builders:
            source = getattr(self.steps[step], direction)
            self._code_builders[step, direction] = self._create_code_builder(source)
        return self._code_builders[step, direction](link)

    @cached_property
    def _code_builders(self) -> dict[tuple[str, str], Callable[[Any], Code | None]]:
        return {}

    def _create_code_builder(self, source: CodeSource) -> Callable[[Any], Code | None]:
        if source is not None and not isinstance(source, Code):
            if not inspect.isfunction(source):
                raise RunError(f"Expected a code such as codes.Bit(), or a method; got {source!r}.")
            # By name, so that a subclass can override the method.
            method = getattr(self.protocol, source.__name__, None) or source.__get__(self.protocol)
            if method.__code__.co_argcount > 2:
                return lambda link: self._bind_code(method(self.view, link))
            source = method(self.view)
        code = self._bind_code(source)
        return lambda link: code

    def _bind_code(self, code: Any) -> Code | None:
        if code is not None and not isinstance(code, Code):
            raise RunError(f"Expected a code such as codes.Bit(); got {code!r}.")
        return None if code is None else code.bind(self.view)
