"""Encodes the referee's messages of one exchange, and records their lengths in the ledger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from simulator.codes import Bit
from simulator.codes.batches import Ragged, concatenate, make_read_only, take
from simulator.core.error_context import add_error_context
from simulator.core.frames import BlockRequest, Payload
from simulator.core.ledger import Ledger
from simulator.core.link import Exchange, Link
from simulator.core.selection import PlayerSelection
from simulator.errors import CodeError, RunError


class Downlink(NamedTuple):
    """The encoded downlink of an exchange."""

    broadcast: Payload | None
    calls: Iterator[tuple[BlockRequest, Any]]  # Each block's call, and the value that it decodes.
    decoded: Any


def _make_undeclared_downlink_error(step: str) -> RunError:
    return RunError(f"Step {step!r} declares no down= code, but ask() received a value")


def encode_header(exchange: Exchange, selection: PlayerSelection, ledger: Ledger) -> Payload:
    """Encode an adaptive protocol's step number, and charge for it and for a chosen selection."""
    run_context = exchange.run_context
    if selection.is_chosen:
        all_players = np.arange(run_context.view.players)
        is_asked = np.zeros(len(all_players), bool)
        is_asked[selection.selector] = True
        payload = exchange.encode(Bit(), "who", all_players, is_asked)
        ledger.record_downlinks(all_players, exchange.decode(Bit(), "who", all_players, payload)[1])
        ledger.record_max_downlink(1)
    header = exchange.encode_broadcast(
        run_context.step_code, list(run_context.steps).index(exchange.step)
    )
    ledger.record_broadcast(selection.selector, header[1] if len(selection) else 0)
    return header


def encode_broadcast(
    exchange: Exchange, selection: PlayerSelection, ledger: Ledger, value: Any
) -> Downlink:
    """Encode one value for the whole selection; None if the step has no downlink."""
    code, payload, decoded = exchange.get_broadcast_code(), None, None
    if code is None and value is not None:
        raise _make_undeclared_downlink_error(exchange.step)
    if code is not None and value is None:
        raise RunError(f"Step {exchange.step!r} declares a down= code, but ask() received no value")
    if code is not None:
        payload = exchange.encode_broadcast(code, value)
        decoded = exchange.decode_broadcast(code, payload)
        ledger.record_broadcast(selection.selector, payload[1] if len(selection) else 0)
    blocks = selection.iterate_blocks(exchange.run_context.block_size)
    calls = ((BlockRequest(block, rows, None), decoded) for block, rows, _ in blocks)
    return Downlink(payload, calls, decoded)


def encode_per_player(
    exchange: Exchange, selection: PlayerSelection, ledger: Ledger, each: Any, round_index: int
) -> Downlink:
    """Encode one value for each player of the selection."""
    first_field = each
    while isinstance(first_field, tuple):
        first_field = first_field[0]
    if not isinstance(first_field, list | np.ndarray | Ragged) or len(first_field) != len(
        selection
    ):
        raise RunError(f"each= needs one message for each of the {len(selection)} players asked")
    calls, max_length = [], 0
    for block, rows, span in selection.iterate_blocks(exchange.run_context.block_size):
        index = exchange.run_context.get_player_indices(block, rows)
        code = exchange.get_code("down", Link(exchange, block, index))
        if code is None:
            raise _make_undeclared_downlink_error(exchange.step)
        try:
            values = code.stack(each[span]) if isinstance(each, list) else take(each, span)
            payload = exchange.encode(code, "down", index, values)
        except CodeError as error:
            location = f"the referee's message for {exchange.step}"
            raise add_error_context(error, location, round_index, index)  # noqa: B904
        decoded, lengths = exchange.decode(code, "down", index, payload)
        ledger.record_downlinks(index, lengths)
        max_length = max(max_length, int(np.max(lengths)))
        calls.append((BlockRequest(block, rows, payload), make_read_only(decoded)))
    ledger.record_max_downlink(max_length)
    return Downlink(None, iter(calls), concatenate([down for _, down in calls]) if calls else None)
