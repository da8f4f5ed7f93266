"""Tests of individual learners and their components."""

import itertools
import math

import numpy as np
import pytest

from protocols.learning.bit_limited import assign_round_robin
from protocols.learning.grouping import Groups
from protocols.learning.hashing import Hashing
from protocols.learning.linear_hash import LinearHash
from protocols.learning.multiset import MultisetCode
from protocols.learning.randomized_response import RandomizedResponse
from protocols.learning.simulate_infer import SimulateInfer, simulate_samples
from simulator import run


@pytest.mark.statistical
def test_only_the_raw_estimate_can_be_negative():
    settings = {"source": "zipf", "players": 500}
    assert run("hadamard", project=False, **settings).output.min() < 0
    assert run("hadamard", **settings).output.min() == 0


@pytest.mark.parametrize("role_count", [1, 3, 49, 2**20, 10**8 - 1])
def test_roles_are_exact_remainders_up_to_the_last_player(role_count):
    multiples = np.linspace(1, 10**12 // role_count, 2000).astype(np.int64) * role_count
    index = np.concatenate([multiples - 1, multiples, multiples + 1])
    assert np.array_equal(assign_round_robin(index, role_count), index % role_count)


@pytest.mark.parametrize(("n", "bits"), [(21, 3), (1000, 7), (300, 8), (1000, 9), (5000, 11)])
def test_hashing_counts_the_same_matches_as_trying_every_element(n, bits):
    class BruteForceHashing(Hashing):
        def compute_estimate(self, task, inbox):
            received = inbox.collect()
            rows = LinearHash(n, bits).draw_matrices(received.public)
            hashes = [(np.bitwise_count(rows & x) & 1) @ 2 ** np.arange(bits) for x in range(n)]
            matches = (np.array(hashes) == received.values).mean(axis=1)
            return (matches - 2**-bits) / (1 - 2**-bits)

    settings = {"n": n, "players": 1500, "message_bits": bits, "project": False, "dropout": 0.2}
    assert run(Hashing, **settings).output == pytest.approx(
        run(BruteForceHashing, **settings).output
    )


def test_team_yields_a_sample_only_from_a_unique_unchecked_primary():
    # Teams of four: the primaries of elements 0-2 and 3-5, then their checkers.
    teams = [[0, 2, 0, 0], [1, 1, 0, 0], [3, 0, 1, 0], [3, 0, 0, 2], [0, 0, 1, 0], [1, 0, 0, 0]]
    reports = np.ravel(teams)
    index = np.flatnonzero(reports)
    assert simulate_samples(Groups(6, 2), index, reports[index]).tolist() == [4, 2, 0]


def test_teams_that_span_blocks_are_counted_once():
    class UnbatchedSimulateInfer(SimulateInfer):
        def compute_estimate(self, task, inbox):
            reports = inbox.values()[: task.players // 14 * 14]
            index = np.flatnonzero(reports)
            samples = simulate_samples(Groups(task.n, 2), index, reports[index])
            return np.bincount(samples, minlength=task.n) / len(samples)

    for players in range(290, 304):
        settings = {"n": 20, "players": players, "message_bits": 2}
        assert np.array_equal(
            run(SimulateInfer, **settings).output, run(UnbatchedSimulateInfer, **settings).output
        )


@pytest.mark.statistical
def test_randomized_response_has_the_specified_odds():
    class ReportFrequencies(RandomizedResponse):
        def decide(self, task, inbox):
            return inbox.counts(task.n) / task.players

    received = run(
        ReportFrequencies, source=[0.0, 1.0, 0.0, 0.0], privacy=math.log(3), players=10**6
    ).output
    assert received == pytest.approx(
        [1 / 6, 1 / 2, 1 / 6, 1 / 6], abs=0.002
    )  # Four standard errors.


@pytest.mark.parametrize(("n", "size"), list(itertools.product((1, 2, 4, 5), (1, 3, 4))))
def test_multiset_code_decodes_sorted_and_satisfies_kraft(n, size):
    kraft = 0
    for values in itertools.combinations_with_replacement(range(n), size):
        decoded, bits = MultisetCode(n, size).round_trip(values[::-1])
        assert tuple(decoded) == values
        kraft += 2.0**-bits
    assert kraft <= 1


@pytest.mark.statistical
@pytest.mark.parametrize("source", ["uniform", "zipf"])
@pytest.mark.parametrize("s", [10, 102, 307, 1024, 3072, 10_240, 102_400])
def test_multiset_is_within_a_tenth_of_counting_all_multisets(source, s):
    bits = run("multiset", n=1024, samples_per_player=s, players=8, source=source).bits.up
    assert bits / 8 == pytest.approx(math.log2(math.comb(1023 + s, s)), rel=0.1)


@pytest.mark.statistical
@pytest.mark.parametrize(("source", "expected_bits"), [("uniform", 2.3), ("zipf", 4.8)])
def test_quantised_histograms_take_the_shorter_code(source, expected_bits):
    # The step is 10, so levels have mean 10 and Rice with k = 3 takes about 5 bits. On the uniform
    # source their variance is 1.15: an entropy of 2.15 bits, plus the cost of adapting to it.
    result = run("quantized-histogram", n=64, samples_per_player=6400, players=20, source=source)
    assert result.bits.up / (20 * 64) == pytest.approx(expected_bits, abs=0.15)


def test_two_round_costs_by_hand():
    # Everyone holds element 0 of 4. The pilot sends 2 bits each; its two gaps of 0 cost a bit
    # each; element 0 then has over half the weight, and so a codeword of one bit.
    bits = run("two-round", source=[1.0, 0, 0, 0], players=10, pilot=2).bits
    assert (bits.up, bits.down_broadcast, bits.down, bits.total) == (2 * 2 + 8, 2, 16, 14)


def test_sequential_huffman_costs_by_hand():
    # Waves of 2, 2, 4 and 2 players: the first knows nothing, the others need one bit.
    result = run("sequential-huffman", source=[1.0, 0, 0, 0], players=10, first_wave=2)
    assert (result.bits.up, result.bits.down, result.rounds) == (2 * 2 + 8, 0, 4)
