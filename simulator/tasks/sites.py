"""The data of sites: players that hold different numbers of a table's rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from simulator.arrays import Array
from simulator.codes import Ragged
from simulator.errors import InputError
from simulator.limits import require_memory
from simulator.randomness import Coins

if TYPE_CHECKING:
    from simulator.files import Sites

MAX_SITE_SAMPLES = 10**8
# Two indices, a permutation and a sort order of 8 bytes each, and their temporary copies.
_BYTES_PER_SAMPLE = 48


def validate_site_sizes(sites: "Sites") -> None:
    """Raise `InputError` unless the observations of all sites fit in memory."""
    if (sample_count := sites.counts.sum(dtype=np.float64)) > MAX_SITE_SAMPLES:
        raise InputError(
            f"split_by takes at most {MAX_SITE_SAMPLES:,} observations; got {sample_count:,.0f}."
        )
    require_memory(
        _BYTES_PER_SAMPLE * sample_count,
        f"split_by with {sample_count:,.0f} observations",
        "Use fewer rows.",
    )


def shuffle_site_samples(sites: "Sites", coins: Coins) -> Ragged:
    """Return each site's observations in a random order, so that any prefix is a subsample."""
    rows = np.repeat(np.arange(len(sites.counts)), sites.counts)
    coins.generator("deal").shuffle(rows)
    # NumPy's stable sort takes linear time for 8-bit and 16-bit keys.
    owners = sites.site_indices.astype(np.min_scalar_type(len(sites.names)))[rows]
    samples = sites.symbol_indices[rows[np.argsort(owners, kind="stable")]]
    return Ragged(samples, np.bincount(owners, minlength=len(sites.names)))


def generate_site_variants(samples: Ragged, n: int, coins: Coins) -> Iterator[tuple[str, Ragged]]:
    """Yield other data for the same sites and `n`, with other sizes, for `check`."""
    generator = coins.generator("sites")

    def draw_sizes() -> Array:
        halved_sizes = generator.permutation(samples.counts) // 2
        return np.asarray(halved_sizes + generator.integers(1, 4, len(samples)))

    sizes = draw_sizes()
    yield "a point mass", Ragged(np.full(sizes.sum(), generator.integers(n)), sizes)
    sizes = draw_sizes()
    yield "uniform sites", Ragged(generator.integers(n, size=sizes.sum()), sizes)
    sizes = draw_sizes()
    yield (
        "one symbol per site",
        Ragged(np.repeat(generator.integers(n, size=len(sizes)), sizes), sizes),
    )
