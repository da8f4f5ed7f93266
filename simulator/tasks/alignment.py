"""Assigns the symbols of a source and of a reference to the same n elements."""

from dataclasses import dataclass

import numpy as np

from simulator.arrays import Array
from simulator.errors import InputError
from simulator.randomness import Coins
from simulator.tasks.sources import Observed, Source


@dataclass(frozen=True)
class Alignment:
    """The elements of two sources.

    Attributes:
        symbols: The symbols of the first elements; None if elements are only indices.
        source_elements, reference_elements: The element of each symbol of data that has symbols.
    """

    n: int
    symbols: Array | None = None
    source_elements: Array | None = None
    reference_elements: Array | None = None

    def compute_probabilities(self, source: Source, elements: Array | None, coins: Coins) -> Array:
        """Return the n probabilities of `source`, whose symbols are at `elements`."""
        if elements is None:
            return source.probabilities(self.n, coins)
        return np.bincount(elements, source.probabilities(len(elements), coins), self.n)


def _get_symbols(source: Source) -> Array | None:
    has_symbols = isinstance(source, Observed) and source.symbol_counts.has_labels
    return source.symbol_counts.symbols if isinstance(source, Observed) and has_symbols else None


def _format_symbol(symbol: object) -> str:
    """Return one text for 1, 1.0 and "1", since a column's type depends on its other values."""
    return str(symbol) if isinstance(symbol, str) else str(symbol).removesuffix(".0")


def _merge_symbols(source_symbols: Array, reference_symbols: Array) -> Alignment:
    """Index the reference's symbols first, so that their indices do not depend on the source."""
    elements = {_format_symbol(symbol): index for index, symbol in enumerate(reference_symbols)}
    source_elements = [
        elements.setdefault(_format_symbol(s), len(elements)) for s in source_symbols
    ]
    return Alignment(
        len(elements),
        np.array(list(elements), object),
        np.array(source_elements),
        np.arange(len(reference_symbols)),
    )


def _index_symbols(name: str, symbols: Array, n: int) -> Array:
    """Return the elements of `symbols`: in sorted order if there are n, and else their values."""
    if len(symbols) == n:
        return np.arange(n)
    values = np.array(symbols.tolist())
    if values.dtype.kind != "i" or not 0 <= values.min() <= values.max() < n:
        raise InputError(
            f"The {name} has {len(symbols):,} symbols, such as {str(symbols[0])[:40]!r}, but "
            f"n={n}. Give both distributions with symbols, which are then matched by name, "
            f"or use integer symbols from 0 to {n - 1}."
        )
    return values


def align_sources(source: Source, reference: Source, n: int | None, default_n: int) -> Alignment:
    """Match symbols by name if both have symbols, and otherwise by index.

    >>> align_sources(Observed(data=["a", "c"]), Observed(data=["b", "c"]), None, 0).symbols
    array(['b', 'c', 'a'], dtype=object)
    """
    source_symbols, reference_symbols = _get_symbols(source), _get_symbols(reference)
    sizes = {
        f"the {name} has": len(data.symbol_counts.counts)
        for name, data in (("source", source), ("reference", reference))
        if isinstance(data, Observed) and not data.symbol_counts.has_labels
    }
    merged = None
    if source_symbols is not None and reference_symbols is not None:
        merged = _merge_symbols(source_symbols, reference_symbols)
        sizes["the source and the reference have"] = merged.n
    sizes |= {} if n is None else {"n gives": n}
    if len(set(sizes.values())) > 1:
        statements = (f"{subject} {size:,} elements" for subject, size in sizes.items())
        raise InputError(f"The sizes must be equal, but {' and '.join(statements)}.")
    if merged is not None:
        return merged
    symbols = reference_symbols if source_symbols is None else source_symbols
    n = next(iter(sizes.values()), default_n if symbols is None else len(symbols))
    if symbols is None:
        return Alignment(n)
    if source_symbols is not None:
        return Alignment(
            n, symbols if len(symbols) == n else None, _index_symbols("source", symbols, n)
        )
    if len(symbols) <= n and not isinstance(source, Observed):
        return Alignment(n, symbols, None, np.arange(len(symbols)))
    elements = _index_symbols("reference", symbols, n)
    return Alignment(n, symbols if len(symbols) == n else None, None, elements)
