"""The search for frequent keys, one byte at a time, in locally hashed prefixes."""

import numpy as np

from protocols.learning.linear_hash import compute_parity, find_gray_code_bit
from protocols.private.oracle import SupportRates
from simulator import Array, Coins, apply_walsh_hadamard, jit_compile
from simulator.tasks.keys import PADDING_BYTE

_BYTE_VALUES = 256
_MAX_SPECTRUM_BITS = 5  # Longer hashes match so few bytes that listing those is faster.


def draw_fingerprint_table(public_coins: Coins, key_bytes: int) -> Array:
    """Return a random word, with a low byte of 0, for each position and value of a key's bytes."""
    words = public_coins.for_players(np.arange(key_bytes)).words("fingerprint", _BYTE_VALUES)
    return np.asarray(words.view(np.int64) << 8)


@jit_compile
def compute_fingerprints(keys: Array, last_positions: Array, table: Array) -> Array:
    """Return a word for each key's prefix: its last byte, below a 56-bit hash of the others."""
    fingerprints = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        fingerprint = np.int64(keys[row, last_positions[row]])
        for position in range(last_positions[row]):
            fingerprint ^= table[position, keys[row, position]]
        fingerprints[row] = fingerprint
    return fingerprints


@jit_compile
def _sum_spectra(matrices: Array, reports: Array, fingerprints: Array) -> Array:
    """For each fingerprint f, sum the Hadamard transforms of {byte : A·(f | byte) = report}.

    The result has a column per fingerprint, so that the inner loops use SIMD.
    """
    prefix_count = len(fingerprints)
    spectra = np.zeros((_BYTE_VALUES, prefix_count), np.int32)
    row_signs = np.empty((matrices.shape[1], prefix_count), np.int32)
    signs = np.empty(prefix_count, np.int32)
    for player in range(len(reports)):
        for row in range(matrices.shape[1]):
            mask, report_bit = matrices[player, row], reports[player] >> row & 1
            flips = row_signs[row]  # XOR with −2 negates ±1.
            for prefix in range(prefix_count):
                flips[prefix] = -2 * (compute_parity(mask & fingerprints[prefix]) ^ report_bit)
        signs[:], frequency = 1, 0
        for step in range(1, 1 << matrices.shape[1]):
            row = find_gray_code_bit(step)
            frequency ^= matrices[player, row] & 0xFF
            for prefix in range(prefix_count):
                sign = signs[prefix] ^ row_signs[row, prefix]
                signs[prefix] = sign
                spectra[frequency, prefix] += sign
    spectra[0] += len(reports)
    return spectra


@jit_compile
def _count_matches(matrices: Array, reports: Array, fingerprints: Array) -> Array:
    """For each fingerprint f and each byte, count the players with A·(f | byte) = report."""
    counts = np.zeros((len(fingerprints), _BYTE_VALUES), np.int32)
    # Entry h is 256·player + byte, for the latest player that has a byte with the hash h.
    preimages = np.full(1 << matrices.shape[1], -1)
    hashes, null_bytes = np.zeros(_BYTE_VALUES, np.uint16), np.zeros(_BYTE_VALUES, np.uint8)
    targets = np.empty(len(fingerprints), np.int64)
    for player in range(len(reports)):
        matrix, null_count = matrices[player], 0
        for bit in range(8):
            column = 0
            for row in range(len(matrix)):
                column |= (matrix[row] >> bit & 1) << row
            lower, upper = hashes[: 1 << bit], hashes[1 << bit : 2 << bit]
            for byte in range(len(lower)):
                upper[byte] = lower[byte] ^ column
        for byte in range(_BYTE_VALUES):
            preimages[hashes[byte]] = _BYTE_VALUES * player + byte
            if hashes[byte] == 0:
                null_bytes[null_count] = byte
                null_count += 1
        targets[:] = reports[player]
        for row in range(len(matrix)):
            mask = matrix[row]
            for prefix in range(len(targets)):
                targets[prefix] ^= compute_parity(mask & fingerprints[prefix]) << row
        for prefix in range(len(targets)):
            preimage = preimages[np.uint64(targets[prefix])]
            is_solvable = preimage >> 8 == player
            for index in range(null_count):
                counts[prefix, np.uint8(preimage ^ null_bytes[index])] += is_solvable
    return counts


class PrefixSearch:
    """A beam search that extends its prefixes by one byte for each group of players.

    A text key that has ended is kept in a second beam. Every later group reports on it again, so
    its support accumulates.

    Attributes:
        prefixes: One row of bytes for each candidate.
        support_counts: The number of reports that match each candidate.
        report_counts: The number of reports that each candidate was compared with.
        tested_count: The number of prefixes that have been estimated.
    """

    def __init__(self, table: Array, rates: SupportRates, beam_width: int, is_text: bool) -> None:
        self._table, self._rates = table, rates
        self._beam_width, self._is_text = beam_width, is_text
        self.prefixes: Array = np.zeros((1, 0), np.uint8)
        self.support_counts, self.report_counts = np.zeros(1), np.zeros(1)
        self.tested_count = 0
        self._start_group()

    @property
    def prefix_length(self) -> int:
        return int(self.prefixes.shape[1])

    def compute_estimates(self) -> Array:
        """Return each candidate's estimated probability."""
        holder_counts = self._rates.debias_counts(self.support_counts, self.report_counts)
        return np.asarray(holder_counts / np.maximum(self.report_counts, 1))

    def find_significant(self, level: float) -> Array:
        """Return a mask of the candidates whose support is too large for an absent key.

        It is an exact binomial test, with Bonferroni's correction for all tested prefixes.
        """
        from scipy.special import betainc

        failure_counts = self.report_counts - self.support_counts
        p_values = betainc(
            np.maximum(self.support_counts, 1), failure_counts + 1, self._rates.false_positive
        )
        return np.asarray((self.support_counts > 0) & (p_values * self.tested_count <= level))

    def add_reports(self, matrices: Array, reports: Array) -> None:
        """Count reports on prefixes of `prefix_length` + 1 bytes."""
        if matrices.shape[1] <= _MAX_SPECTRUM_BITS:
            spectra = _sum_spectra(matrices, reports, self._fingerprints)
            self._group_support += apply_walsh_hadamard(spectra.T) / 2 ** matrices.shape[1]
        else:
            self._group_support += _count_matches(matrices, reports, self._fingerprints)
        self._group_report_count += len(reports)

    def extend_prefixes(self) -> None:
        """Replace the candidates by their best extensions, given the current group's reports."""
        had_ended = self._find_ended(self.prefixes)
        is_possible = ~had_ended[:, None] | (np.arange(_BYTE_VALUES) == PADDING_BYTE)
        parents, last_bytes = np.nonzero(is_possible)
        self.tested_count += len(parents)
        earlier_support = (self.support_counts * had_ended)[parents]
        self.support_counts = earlier_support + self._group_support[is_possible]
        self.report_counts = (self.report_counts * had_ended)[parents] + self._group_report_count
        order = np.argsort(-self.compute_estimates(), kind="stable")
        has_ended = self._find_ended(last_bytes[order, None])
        kept = np.concatenate([order[mask][: self._beam_width] for mask in (has_ended, ~has_ended)])
        self.prefixes = np.column_stack(
            [self.prefixes[parents[kept]], last_bytes[kept].astype(np.uint8)]
        )
        self.support_counts = self.support_counts[kept]
        self.report_counts = self.report_counts[kept]
        self._start_group()

    def _find_ended(self, prefixes: Array) -> Array:
        return np.asarray((prefixes[:, -1:] == PADDING_BYTE).any(axis=1) & self._is_text)

    def _start_group(self) -> None:
        count = len(self.prefixes)
        extended = np.column_stack([self.prefixes, np.zeros(count, np.uint8)])
        last_positions = np.full(count, self.prefix_length)
        self._fingerprints = compute_fingerprints(extended, last_positions, self._table)
        self._group_support = np.zeros((count, _BYTE_VALUES))
        self._group_report_count = 0
