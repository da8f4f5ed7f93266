"""The compiled loops that move bits. Bit i of a stream is bit i mod 64 of word i div 64.

Callers allocate the buffer, with one extra word, and check bounds.
"""

from typing import Any

import numpy as np

from simulator.arrays import Array, jit_compile

_ONE = np.uint64(1)
_ALL_BITS = np.uint64(2**64 - 1)


@jit_compile
def make_mask(width: Any) -> Any:
    return _ALL_BITS if width == 64 else (_ONE << np.uint64(width)) - _ONE


@jit_compile
def _count_grouped_values(widths: Array, count: int) -> int:
    """Count the values that are packed four at a time, as one field of four times the width."""
    return count // 4 * 4 if len(widths) == 1 and widths[0] <= 16 else 0


@jit_compile
def append_bits(words: Array, word: Any, filled: Any, pending: Any, value: Any, width: Any) -> Any:
    """`pending` holds the `filled` bits of word number `word` that are not yet stored."""
    pending |= value << filled
    words[word] = pending  # Every time: with uneven widths, a branch would be unpredictable.
    total = filled + width
    full = total >> np.uint64(6)
    overflow = (value >> _ONE) >> (np.uint64(63) - filled)
    return word + full, total & np.uint64(63), overflow | (pending & (full - _ONE))


@jit_compile
def pack(words: Array, position: int, values: Array, widths: Array) -> bool:
    """Append each value in its width (one for all, or one each). False if one does not fit."""
    word, filled = np.uint64(position >> 6), np.uint64(position & 63)
    pending, excess = words[word], np.uint64(0)
    grouped = _count_grouped_values(widths, len(values))
    for group in range(grouped // 4):
        width, value = np.uint64(widths[0]), np.uint64(0)
        for lane in range(4):
            item = np.uint64(values[4 * group + lane])
            excess |= item >> width
            value |= item << (np.uint64(lane) * width)
        word, filled, pending = append_bits(
            words, word, filled, pending, value, np.uint64(4) * width
        )
    stride = np.uint64(len(widths) > 1)
    for index in range(np.uint64(grouped), np.uint64(len(values))):
        value, width = np.uint64(values[index]), np.uint64(widths[index * stride])
        excess |= value & ~make_mask(width)
        word, filled, pending = append_bits(words, word, filled, pending, value, width)
    words[word] = pending
    return bool(excess == 0)


@jit_compile
def pack_symbols(
    words: Array, position: int, symbols: Array, codewords: Array, depths: Array, lengths: Array
) -> int:
    """Append each symbol's codeword, store its length, and return the new position."""
    word, filled = np.uint64(position >> 6), np.uint64(position & 63)
    pending = words[word]
    for index in range(len(symbols)):
        symbol = np.uint64(symbols[index])
        value, width = np.uint64(codewords[symbol]), np.uint64(depths[symbol])
        lengths[index] = width
        word, filled, pending = append_bits(words, word, filled, pending, value, width)
    words[word] = pending
    return np.int64(word * np.uint64(64) + filled)  # type: ignore[return-value]


@jit_compile
def peek_bits(words: Array, bit_index: Any) -> Any:
    """Return the 64 bits from position `bit_index`."""
    word, offset = bit_index >> np.uint64(6), bit_index & np.uint64(63)
    return (words[word] >> offset) | (words[word + _ONE] << _ONE) << (np.uint64(63) - offset)


@jit_compile
def unpack(words: Array, position: int, widths: Array, out: Array) -> None:
    bit_index, grouped = np.uint64(position), _count_grouped_values(widths, len(out))
    width = np.uint64(widths[0] if grouped else 0)
    for group in range(grouped // 4):
        window = peek_bits(words, bit_index)
        for lane in range(4):
            out[4 * group + lane] = (window >> (np.uint64(lane) * width)) & make_mask(width)
        bit_index += np.uint64(4) * width
    stride = np.uint64(len(widths) > 1)
    for item in range(np.uint64(grouped), np.uint64(len(out))):
        width = np.uint64(widths[item * stride])
        out[item] = peek_bits(words, bit_index) & make_mask(width)
        bit_index += width


@jit_compile
def pack_unary(words: Array, position: int, values: Array) -> None:
    """Append each value as that many zeros and a one."""
    for value in values:
        position += value
        words[position >> 6] |= _ONE << np.uint64(position & 63)
        position += 1


@jit_compile
def unpack_unary(words: Array, position: int, end: int, out: Array) -> int:
    """Fill `out` and return the new position, which is past `end` if the stream ran out."""
    item, zeros = 0, 0
    while item < len(out):
        if position >= end:
            return end + 1
        bit = np.int64((words[position >> 6] >> np.uint64(position & 63)) & _ONE)
        out[item] = zeros  # Stored every time: a branch on the bit would be unpredictable.
        zeros = int((zeros + 1) * (1 - bit))
        item += int(bit)
        position += 1
    return position


@jit_compile
def _build_lookup_table(tree: Array, depth: int) -> Array:
    """For each string of `depth` bits: 16·(the node reached from the root) + (bits consumed)."""
    table = np.zeros(1 << depth, np.int32)
    for level in range(depth):
        for prefix in range(1 << level):
            entry = table[prefix]
            for bit in range(2):
                longer = entry if entry < 0 else tree[entry >> 4, bit] << 4 | (level + 1)
                table[prefix | bit << level] = longer
    return table


@jit_compile
def unpack_tree(
    words: Array, position: int, end: int, tree: Array, out: Array, lengths: Array
) -> int:
    """Walk `tree[node, bit]` from node 0 to a leaf, stored as ~symbol, once per value."""
    depth = 0
    # The table is smaller than the output, and an entry has 27 bits for the node index.
    while depth < 13 and 8 << depth < len(out) and len(tree) < 2**27:
        depth += 1
    table, mask = _build_lookup_table(tree, depth), make_mask(depth)
    lookahead, lookahead_bits = np.uint64(0), 0  # The next bits of the stream, and their count.
    for item in range(len(out)):
        if position >= end:
            return end + 1
        if item % 4 == 0 or lookahead_bits < depth:  # Mostly a predictable branch.
            lookahead, lookahead_bits = peek_bits(words, np.uint64(position)), 64
        entry, start = table[lookahead & mask], position
        node, used = entry >> 4, entry & 15
        lookahead, lookahead_bits, position = (
            lookahead >> np.uint64(used),
            lookahead_bits - used,
            position + used,
        )
        while node >= 0:
            if position >= end:
                return end + 1
            node = tree[node, (words[position >> 6] >> np.uint64(position & 63)) & _ONE]
            lookahead_bits, position = 0, position + 1
        out[item], lengths[item] = ~node, position - start
    return position
