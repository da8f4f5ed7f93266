"""Decodes and counts the players' replies. The referee and its reducers on actors both use this."""

import typing

import numpy as np

from simulator.arrays import Array
from simulator.codes.batches import make_read_only
from simulator.codes.stream import Lengths
from simulator.core.batch import Batch
from simulator.core.error_context import add_error_context
from simulator.core.frames import Reply
from simulator.core.ledger import Ledger, LedgerDelta
from simulator.core.link import Exchange, Link
from simulator.errors import CodeError


def decode_reply(
    exchange: Exchange, round_index: int, link: Link, reply: Reply, ledger: Ledger | LedgerDelta
) -> Batch | None:
    """Decode one block's frame and record its lengths. Returns None if no player replied."""
    index = link.index
    if not len(index):
        return None
    try:
        code = exchange.get_code("up", link)
        values, lengths = None, typing.cast(Lengths, 0)
        if code is not None:
            values, lengths = exchange.decode(code, "up", index, (reply.payload, reply.bits))
            values = make_read_only(values)
            exchange.store_message("up", reply.block, index, values, True)
        _enforce_max_bits(lengths, exchange.run_context.conditions.max_bits)
    except Exception as error:
        raise add_error_context(error, f"the reply to {exchange.step}", round_index, index)  # noqa: B904
    ledger.record_uplinks(index, lengths)
    if reply.work:
        ledger.record_work(reply.work, reply.work_max)
    return Batch(index, values, exchange.public)


def _enforce_max_bits(lengths: Lengths, max_bits: int | None) -> None:
    if max_bits is not None and np.max(lengths) > max_bits:
        row = int(np.argmax(np.asarray(lengths) > max_bits))
        bits = np.ravel(lengths)[row]
        raise CodeError(f"A message of {bits:,} bits is over the budget max_bits={max_bits}", row)


def build_empty_batch(
    exchange: Exchange, decoded_downlink: typing.Any, is_per_player: bool
) -> Batch:
    """Return a batch of no replies, with the shapes of the exchange's code."""
    index: Array = make_read_only(np.zeros(0, np.int64))
    code = exchange.get_code(
        "up", Link(exchange, 0, index, decoded_downlink, is_per_player).select_rows(index)
    )
    values = None if code is None else exchange.decode(code, "up", index, (b"", 0))[0]
    return Batch(index, values, exchange.public)
