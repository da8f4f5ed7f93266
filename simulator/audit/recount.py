"""Counts a transcript's bits from its frames alone, without the protocol's code."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from simulator.core import frames
from simulator.core.frames import Request
from simulator.core.ledger import Bits
from simulator.core.message_log import MismatchError
from simulator.runs.transcript import Transcript
from simulator.storage.upgrades import is_request


def _count_payload_bits(payload: Any) -> int:
    """The length of a `Payload`, checked against its bytes; 0 for None or a step's name."""
    if payload is None or isinstance(payload, str):
        return 0
    data, bit_count = payload
    if len(data) != (bit_count + 7) // 8:
        raise MismatchError(f"A frame of {len(data):,} bytes claims {bit_count:,} bits.")
    return int(bit_count)


def _count_reply_bits(request: Request, entries: Iterator[bytes]) -> int:
    bit_count = 0
    for call in request.calls:
        fields = frames.unpack(next(entries, b"\x90"))  # An empty list, at the end of the log.
        if fields[:1] != [call.block] or is_request(fields):
            raise MismatchError(f"The record ends in the middle of round {request.round}.")
        bit_count += _count_payload_bits(fields[1:3])
    return bit_count


def recount_bits(transcript: Transcript) -> tuple[Bits, int]:
    """Count the bits in the frames, and raise `MismatchError` if the footer disagrees.

    An adaptive protocol counts one bit per player for each exchange whose recipients it selects.
    A frame lists the recipients but not whether they were selected, so the number of such
    exchanges is derived from the footer, and checked to be a possible one.

    Returns:
        The totals, and how many of their downlink bits are such selection bits.
    """
    header, recorded = transcript.header, transcript.footer["bits"]
    player_count, block_size = header["public"]["players"], header["block_size"]
    up = down = down_broadcast = last_exchange = 0
    # Only an adaptive protocol encodes the step. An exchange with no recipient has no frame.
    may_be_adaptive = True
    entries = transcript.entries()
    for entry in entries:
        fields = frames.unpack(entry)
        if not is_request(fields):
            if not isinstance(fields[0], bytes):  # An oracle query, which costs no bits.
                raise MismatchError("The transcript holds a reply to no request.")
            continue
        request = frames.unpack_request(entry)
        may_be_adaptive = not isinstance(request.step, str)
        broadcast_bits = _count_payload_bits(request.step) + _count_payload_bits(request.broadcast)
        if request.exchange != last_exchange:  # A long exchange spans several requests.
            down_broadcast += broadcast_bits
        last_exchange = request.exchange
        for block, rows, payload in request.calls:
            block_player_count = min(block_size, player_count - block * block_size)
            individual_bits = _count_payload_bits(payload)
            down += broadcast_bits * (block_player_count if rows is None else len(rows))
            down += individual_bits
            down_broadcast += individual_bits
        up += _count_reply_bits(request, entries)
    max_selection_count = transcript.footer.get("exchanges", last_exchange) * may_be_adaptive
    selection_count = min(max(0, (recorded["down"] - down) // player_count), max_selection_count)
    selection_bits = selection_count * player_count
    down, down_broadcast = down + selection_bits, down_broadcast + selection_bits
    counted_down = down if header["conditions"]["channel"] == "private" else down_broadcast
    bits = Bits(up, down, down_broadcast, up + counted_down)
    if dataclasses.asdict(bits) != recorded:
        raise MismatchError(f"The messages total {bits}, but the file claims {recorded}.")
    return bits, selection_bits
