"""The keys of the heavy-hitters task: integers or strings, as rows of bytes of one length."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError

KeyType = Literal["integer", "text"]
Key = int | str
PADDING_BYTE = 0xFF  # It never occurs in UTF-8.
MAX_KEY_BYTES = 256
_MAX_INTEGER_BYTES = 8
_MAX_RANDOM_LETTERS = 13  # 26¹³ < 2⁶³.


def _encode_text(symbol: object) -> bytes:
    return str(symbol).encode("utf-8", "backslashreplace")


@dataclass(frozen=True)
class KeyFormat:
    """Unsigned integers in big-endian order, or UTF-8 text that is padded with `PADDING_BYTE`.

    >>> key_format = KeyFormat("text", 4)
    >>> rows = key_format.encode_keys(np.array(["né"], object))
    >>> rows.tolist(), key_format.decode_key(rows[0])
    ([[110, 195, 169, 255]], 'né')
    """

    key_type: KeyType
    byte_count: int

    @classmethod
    def resolve(
        cls, key_type: KeyType | None, byte_count: int | None, symbols: Array | None
    ) -> "KeyFormat":
        """Fill in the settings that are None, so that they fit `symbols` or else random keys."""
        if symbols is None:
            key_type = key_type or "integer"
            byte_count = byte_count or (4 if key_type == "integer" else 8)
        elif key_type != "text" and _are_unsigned_integers(symbols):
            key_type, largest = "integer", int(symbols.max())
            byte_count = byte_count or (4 if largest < 2**32 else _MAX_INTEGER_BYTES)
            if largest >> 8 * byte_count:
                raise InputError(f"The key {largest} does not fit in key_bytes={byte_count}.")
        elif key_type == "integer":
            raise InputError("key_type=integer needs keys from 0 to 2⁶⁴ − 1. Use key_type=text.")
        else:
            key_type = "text"
            byte_count = byte_count or max(1, *(len(_encode_text(symbol)) for symbol in symbols))
            if byte_count > MAX_KEY_BYTES:
                raise InputError(
                    f"The longest key has {byte_count:,} bytes; the limit is {MAX_KEY_BYTES}. Set "
                    "key_bytes= to count prefixes, or source.format=text to count words."
                )
        if key_type == "integer" and byte_count > _MAX_INTEGER_BYTES:
            raise InputError(f"key_bytes must be at most 8 for integer keys; got {byte_count}.")
        return cls(key_type, byte_count)

    def count_random_keys(self) -> int:
        """Return the number of keys among which `draw_keys` draws."""
        if self.key_type == "integer":
            return int(min(256**self.byte_count, 2**63 - 1))
        return int(26 ** min(self.byte_count, _MAX_RANDOM_LETTERS))

    def draw_keys(self, count: int, generator: np.random.Generator) -> Array:
        """Return distinct random integers, or strings of lowercase letters."""
        numbers = generator.choice(self.count_random_keys(), count, replace=False)
        if self.key_type == "integer":
            return numbers.astype(np.uint64)
        length = min(self.byte_count, _MAX_RANDOM_LETTERS)
        letters = (numbers[:, None] // 26 ** np.arange(length) % 26 + ord("a")).astype(np.uint8)
        return letters.view(f"S{length}").ravel().astype(str).astype(object)

    def convert_symbols(self, symbols: Array) -> Array:
        """Return the key of each symbol. Long text is truncated at a character boundary."""
        if self.key_type == "integer":
            return symbols.astype(np.uint64)
        prefixes = (_encode_text(symbol)[: self.byte_count] for symbol in symbols)
        return np.fromiter((prefix.decode("utf-8", "ignore") for prefix in prefixes), object)

    def count_truncated(self, symbols: Array) -> int:
        """Return the number of symbols that `convert_symbols` truncates."""
        if self.key_type == "integer":
            return 0
        return sum(len(_encode_text(symbol)) > self.byte_count for symbol in symbols)

    def encode_keys(self, keys: Array) -> Array:
        """Return one row of `byte_count` bytes for each key."""
        if self.key_type == "integer":
            rows = keys.astype(">u8").view(np.uint8).reshape(len(keys), -1)
            return np.ascontiguousarray(rows[:, -self.byte_count :])
        padding = bytes([PADDING_BYTE])
        joined = b"".join(key.encode().ljust(self.byte_count, padding) for key in keys)
        return np.frombuffer(joined, np.uint8).reshape(len(keys), -1)

    def decode_key(self, row: Array) -> Key:
        """Return the key of a row of bytes. Bytes that are not UTF-8 become escape sequences."""
        data = bytes(row.tolist())
        if self.key_type == "integer":
            return int.from_bytes(data, "big")
        return data.rstrip(bytes([PADDING_BYTE])).decode("utf-8", "backslashreplace")


def _are_unsigned_integers(symbols: Array) -> bool:
    is_integral = symbols.dtype.kind in "iu" or all(isinstance(s, Integral) for s in symbols)
    return is_integral and int(symbols.min()) >= 0 and int(symbols.max()) < 2**64
