"""Draws the encoded messages of one player many times, for chosen inputs and coins."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile
from simulator.codes import Code, Writer
from simulator.codes.batches import make_read_only, take
from simulator.codes.stream import Lengths
from simulator.core.context import RunContext
from simulator.core.frames import Payload
from simulator.core.link import Exchange, History, Link
from simulator.core.player import StepInput
from simulator.core.state import BlockState, StateStore
from simulator.core.step_runner import NO_DOWNLINK, PerPlayerStepRunner, VectorizedStepRunner
from simulator.randomness import Coins, PlayerCoins

# The number and the step of each exchange in which a player is asked.
Schedule = Sequence[tuple[int, str]]
_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@jit_compile
def _append_field(
    stream: Array, position: int, field_lengths: Array, bits: Array, lengths: Array
) -> int:
    """Move one field from `stream` to the end of each row of `bits`; return the new position."""
    for row in range(len(lengths)):
        start, length = lengths[row], field_lengths[row]
        for offset in range(length):
            bits[row, start + offset] = stream[position + offset]
        lengths[row], position = start + length, position + length
    return position


@jit_compile
def _hash_rows(bits: Array, lengths: Array) -> Array:
    hashes = np.empty(len(lengths), np.uint64)
    for row in range(len(lengths)):
        value = _FNV_OFFSET
        for offset in range(lengths[row]):
            value = (value ^ np.uint64(bits[row, offset] + 1)) * _FNV_PRIME
            value ^= value >> np.uint64(32)
        hashes[row] = value
    return hashes


class _FieldWriter(Writer):
    """Records the lengths of each field, since a stream interleaves the fields of its messages."""

    def __init__(self, count: int, public: PlayerCoins, private: PlayerCoins) -> None:
        super().__init__(count, public, private)
        self.field_lengths: list[Array] = []

    def _add_bit_lengths(self, lengths: Lengths) -> None:
        if self._parent is None:
            self.field_lengths.append(np.full(self.count, lengths, np.int64))
        super()._add_bit_lengths(lengths)


class _FixedCoins(Coins):
    """Gives row i the coins of the player `indices[i]`, whatever its own index."""

    def __init__(self, coins: Coins, indices: Array) -> None:
        self._player_coins = coins.for_players(indices)

    def for_players(self, index: Array) -> PlayerCoins:
        return self._player_coins


class _IndexedPlayer:
    """A `player` argument whose `index` is replaced."""

    def __init__(self, player: Any, index: int | Array) -> None:
        self._player, self.index = player, index

    def __getattr__(self, name: str) -> Any:
        return getattr(self._player, name)

    def __len__(self) -> int:
        return len(self._player)


def _fix_index(step: Callable[..., Any], index: int | Array) -> Callable[..., Any]:
    def call_step(task: Any, player: Any) -> Any:
        return step(task, _IndexedPlayer(player, index))

    def call_generator(task: Any, player: Any) -> Any:
        yield from call_step(task, player)

    return call_generator if inspect.isgeneratorfunction(step) else call_step


@dataclass(frozen=True)
class Messages:
    """Draws of all that one player sends in a run, with one row per draw.

    Attributes:
        streams: For each exchange, its bytes and the lengths of each of its fields.
        decoders: For each exchange, a function that returns its decoded batch.
    """

    count: int
    streams: list[tuple[bytes, list[Array]]]
    decoders: list[Callable[[], Any]]

    @cached_property
    def lengths(self) -> Array:
        fields = (lengths for _, field_lengths in self.streams for lengths in field_lengths)
        return sum(fields, np.zeros(self.count, np.int64))

    @cached_property
    def bits(self) -> Array:
        """Each draw's bit string, padded with zeros."""
        bits = np.zeros((self.count, self.lengths.max()), np.uint8)
        lengths = np.zeros(self.count, np.int64)
        for payload, fields in self.streams:
            stream, position = np.unpackbits(np.frombuffer(payload, np.uint8), bitorder="little"), 0
            for field_lengths in fields:
                position = _append_field(stream, position, field_lengths, bits, lengths)
        return bits

    @cached_property
    def hashes(self) -> Array:
        return _hash_rows(self.bits, self.lengths)

    @cached_property
    def decoded(self) -> tuple[Any, ...]:
        return tuple(decode() for decode in self.decoders)


class MessageSampler:
    """Runs the real steps and codes of a protocol that has no downlink.

    Args:
        run_context: The run, whose `task.coins` are used.
        inputs: Columns as `Task.deal` returns them, with one row for each candidate input.
    """

    def __init__(self, run_context: RunContext, inputs: Mapping[str, Any]) -> None:
        self._run_context, self._inputs = dataclasses.replace(run_context, hooks=None), inputs
        self._next_coin_index = 0

    def reserve_coins(self, count: int) -> Array:
        """Return the indices of `count` coins that no earlier call has returned."""
        self._next_coin_index += count
        return np.arange(self._next_coin_index - count, self._next_coin_index)

    def draw_messages(
        self, player: int, schedule: Schedule, input_rows: Array, public: Array, private: Array
    ) -> Messages:
        """Draw once for each of `input_rows`, with the coins whose indices are given for it."""
        context, count = self._run_context, len(input_rows)
        protocol, view = context.protocol, context.view
        data = {name: make_read_only(take(rows, input_rows)) for name, rows in self._inputs.items()}
        store = StateStore(protocol.state(view) or {}, count, count)
        index, messages = make_read_only(np.full(count, player)), Messages(count, [], [])
        for number, step_name in schedule:
            exchange, method = (
                Exchange(context, History(), number, step_name),
                getattr(protocol, step_name),
            )
            # A runner needs distinct indices to tell its rows apart.
            step_input = StepInput(
                Link(exchange, 0, np.arange(count)),
                data,
                BlockState(store, 0, None),
                _FixedCoins(exchange.private, private),
                _FixedCoins(exchange.public, public),
                number,
                protocol.adaptive,
            )
            is_vectorized = context.steps[step_name].vectorized
            is_vectorized = protocol.vectorized if is_vectorized is None else is_vectorized
            runner = (
                VectorizedStepRunner(_fix_index(method, index), view, step_input)
                if is_vectorized
                else PerPlayerStepRunner(
                    _fix_index(method, player), view, step_input, False, step_name
                )
            )
            values = runner.start_step(NO_DOWNLINK)
            if (code := exchange.get_code("up", Link(exchange, 0, index))) is None:
                continue
            writer = _FieldWriter(
                count,
                exchange.public.fork("up").for_players(public),
                exchange.private.fork("up").for_players(private),
            )
            code.write(writer, values if is_vectorized else code.stack(values))
            decode = partial(_decode_values, exchange, code, public, payload := writer.finish())
            messages.streams.append((payload[0], writer.field_lengths))
            messages.decoders.append(decode)
            if runner.generators:
                runner.resume_step(make_read_only(decode()))
        return messages


def _decode_values(exchange: Exchange, code: Code, public: Array, payload: Payload) -> Any:
    return exchange.decode(code, "up", public, payload)[0]
