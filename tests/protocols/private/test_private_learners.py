"""Every locally private learner through the same checks."""

import math
from collections import Counter

import numpy as np
import pytest

from protocols.learning.hadamard import Hadamard
from protocols.private import noise_bits
from protocols.private.count_mean_sketch import CountMeanSketch
from protocols.private.hadamard_response import HadamardResponse
from protocols.private.local_hashing import LocalHashing
from protocols.private.projective_response import ProjectiveResponse
from protocols.private.projective_space import ProjectiveSpace
from protocols.private.subset_selection import SubsetSelection
from protocols.private.unary_encoding import UnaryEncoding
from simulator import InputError, View, codes, configure, run

LEARNERS = [
    LocalHashing,
    Hadamard,
    UnaryEncoding,
    HadamardResponse,
    SubsetSelection,
    ProjectiveResponse,
    CountMeanSketch,
]
# m·E‖q − p‖² on the uniform source and the bits per player, for n = 1024 and privacy = 1, 3, 5.
# They were computed separately from the papers' formulas.
REFERENCE_VALUES = [
    (LocalHashing, {}, (3782.47, 232.42, 30.00), (2, 4, 7)),
    (Hadamard, {"message_bits": 10}, (4794.08, 432.45, 55.83), (1, 4, 7)),
    (UnaryEncoding, {"variant": "oue"}, (3773.08, 227.86, 29.97), (869, 291, 71)),
    (UnaryEncoding, {"variant": "rappor"}, (4012.72, 379.58, 100.76), None),
    (HadamardResponse, {"groups": (1, 8, 64)}, (4795.08, 432.57, 55.85), (11, 11, 11)),
    (SubsetSelection, {}, (3763.72, 225.42, 27.92), (865, 285, 58)),
    (ProjectiveResponse, {}, (3852.77, 228.09, 29.83), (11, 13, 15)),
    (CountMeanSketch, {}, (4048.26, 386.57, 105.56), (256, 256, 256)),
]


def predict_error(protocol, **settings):
    """Return the learner's own value of m·E‖q − p‖² on the uniform source."""
    experiment = configure(protocol, **settings)
    view = View(experiment.public)
    return experiment.protocol.compute_variance_ratio(view) * (1 - 1 / view.n)


@pytest.mark.statistical
@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize(("protocol", "settings", "errors", "bits"), REFERENCE_VALUES)
def test_error_and_bits_match_the_reference_values(protocol, settings, errors, bits, column):
    settings = {k: v[column] if isinstance(v, tuple) else v for k, v in settings.items()}
    settings |= {"n": 1024, "privacy": 1 + 2 * column}
    assert predict_error(protocol, **settings) == pytest.approx(errors[column], abs=0.006)
    result = run(protocol, players=4096, project=False, **settings)
    # A sum of 1,024 squares has a relative standard deviation of about 0.045.
    assert 4096 * result.metrics["l2_squared_error"] == pytest.approx(errors[column], rel=0.22)
    if bits is not None:
        assert result.bits.total / 4096 == pytest.approx(bits[column], rel=0.025)


@pytest.mark.statistical
@pytest.mark.parametrize("protocol", LEARNERS)
@pytest.mark.parametrize(("n", "privacy"), [(2, 0.7), (7, 1), (9, 4), (21, 2)])
def test_estimates_are_unbiased_with_dropout_and_uneven_sizes(protocol, n, privacy):
    settings = {"n": n, "privacy": privacy}
    result = run(protocol, players=60_001, source="zipf", dropout=0.4, project=False, **settings)
    # No element's variance exceeds the total on the uniform source.
    tolerance = 4.5 * math.sqrt(predict_error(protocol, **settings) / 36_000)
    assert math.dist(result.output, result.truth.probabilities) < tolerance


@pytest.mark.statistical
@pytest.mark.parametrize("protocol", LEARNERS)
def test_predicted_error_holds_if_n_is_not_a_power_of_two(protocol):
    settings = {"n": 600, "privacy": 2}
    experiment = configure(protocol, players=1024, project=False, **settings)
    errors = [run(experiment, trial=trial).metrics["l2_squared_error"] for trial in range(8)]
    # The relative standard error is about √(2/(8·600)) = 0.02.
    assert 1024 * np.mean(errors) == pytest.approx(predict_error(protocol, **settings), rel=0.1)


def count_messages(protocol, sample, n, **settings):
    """Return how often each message is sent by 40,000 players that all hold `sample`."""
    counts = Counter()

    class Recorder(protocol):
        def decide(self, task, inbox):
            messages = inbox.values()
            if isinstance(messages, codes.Ragged):  # A set of indices becomes a bit mask.
                masks = np.bincount(messages.owners, 2**messages.items, len(messages))
            else:
                masks = (2 ** messages.reshape(len(messages), -1)).sum(axis=1)
            counts.update(masks.tolist())
            return np.full(n, 1 / n)

    run(Recorder, source=np.eye(n)[sample], players=40_000, **settings)
    return counts


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("protocol", "n", "settings"),
    [
        (UnaryEncoding, 3, {}),
        (HadamardResponse, 5, {"groups": 2}),
        (SubsetSelection, 5, {"subset_size": 2}),
        (ProjectiveResponse, 6, {"prime": 3}),
    ],
)
def test_largest_likelihood_ratio_is_the_privacy_level(protocol, n, settings):
    first, last = (count_messages(protocol, x, n, privacy=1, **settings) for x in (0, n - 1))
    assert first.keys() == last.keys()
    # Each count exceeds 1,000, so a log ratio has a standard error below 0.04.
    level = max(abs(math.log(first[message] / last[message])) for message in first)
    assert level == pytest.approx(1, abs=0.16)


@pytest.mark.parametrize("protocol", LEARNERS)
@pytest.mark.parametrize(
    ("n", "privacy", "dropout"), [(1, 1, 0), (2, 20, 0), (3, 1e-6, 0), (9, 1, 1 - 1e-9)]
)
def test_output_is_a_distribution_at_the_limits(protocol, n, privacy, dropout):
    settings = {"n": n, "privacy": privacy, "dropout": dropout, "estimator": "shrinkage"}
    output = run(protocol, players=16, **settings).output
    assert output.shape == (n,) and output.min() >= 0 and output.sum() == pytest.approx(1)


@pytest.mark.parametrize("protocol", LEARNERS)
def test_several_samples_per_player_are_rejected(protocol):
    with pytest.raises(InputError, match="one sample per player"):
        configure(protocol, privacy=1, samples_per_player=2)


@pytest.mark.parametrize(
    ("protocol", "settings", "cause"),
    [
        (Hadamard, {"privacy": 21}, "privacy must be at most 20"),
        (LocalHashing, {"privacy": None}, "privacy must be a finite number"),
        (SubsetSelection, {"n": 10, "subset_size": 6}, "at most 5; got 6"),
        (SubsetSelection, {"n": 10, "subset_size": 10}, "at most 5; got 10"),
        (SubsetSelection, {"n": 10**8, "privacy": 1, "players": 1}, "Use local-hashing"),
        (UnaryEncoding, {"n": 10**8, "privacy": 1, "players": 1}, "Use local-hashing"),
        (ProjectiveResponse, {"prime": 9}, "must be a prime number; got 9"),
        (ProjectiveResponse, {"n": 10**5, "prime": 10007}, "100,150,057 points"),
        (CountMeanSketch, {"width": 100}, "power of two; got 100"),
    ],
)
def test_invalid_settings_are_rejected(protocol, settings, cause):
    with pytest.raises(InputError, match=cause):
        configure(protocol, **settings)


@pytest.mark.parametrize("privacy", [0.5, 2, 4.5])
@pytest.mark.parametrize(
    ("protocol", "name", "values"),
    [
        (HadamardResponse, "groups", range(1, 101)),
        (SubsetSelection, "subset_size", range(1, 51)),
        (ProjectiveResponse, "prime", [2, 3, 5, 7, 11, 13, 43, 83, 89, 97, 101, 103]),
        (UnaryEncoding, "variant", ["oue", "rappor"]),
    ],
)
def test_default_parameter_has_the_least_error(protocol, name, values, privacy):
    errors = [predict_error(protocol, n=100, privacy=privacy, **{name: v}) for v in values]
    assert predict_error(protocol, n=100, privacy=privacy) <= min(errors) * (1 + 1e-12)


@pytest.mark.parametrize("protocol", [LocalHashing, Hadamard])
def test_message_bits_is_a_budget(protocol):
    def count_bits(**settings):
        return run(protocol, n=1024, players=1024, **settings).bits.total / 1024

    assert [count_bits(privacy=3, message_bits=bits) for bits in (1, 3, 4, 9)] == [1, 3, 4, 4]
    settings = {"n": 8, "privacy": 5, "players": 500}
    assert np.array_equal(
        run(protocol, **settings).output, run("randomized-response", **settings).output
    )


@pytest.mark.parametrize(("prime", "digit_count"), [(2, 2), (7, 2), (2, 3), (7, 3), (2, 4), (5, 4)])
def test_projective_space_matches_direct_dot_products(prime, digit_count):
    space = ProjectiveSpace(prime, digit_count)
    points = np.concatenate([prime**d + np.arange(prime**d) for d in range(digit_count)])
    digits = points[:, None] // prime ** np.arange(digit_count) % prime
    is_orthogonal = digits @ digits.T % prime == 0
    counts = np.random.default_rng(0).integers(1000, size=len(points))
    for size in (1, len(points) // 2, len(points)):
        expected = is_orthogonal[:size] @ counts
        assert np.array_equal(space.sum_orthogonal_counts(counts, size), expected)
    choices = np.arange(space.hyperplane_size)
    for index, row in enumerate(is_orthogonal):
        found = space.find_orthogonal_points(np.full(len(choices), index), choices)
        assert sorted(found) == np.flatnonzero(row).tolist()


@pytest.mark.parametrize(("width", "hashes"), [(2, None), (16, 3), (32, None), (128, 7)])
def test_sketch_counts_the_same_support_as_trying_every_element(width, hashes):
    class BruteForceSketch(CountMeanSketch):
        def count_support(self, task, inbox):
            batch, sketch = inbox.collect(), self._create_sketch(task)
            coins, rows = sketch.get_hash_coins(batch.index), np.arange(len(batch.index))
            cells = [sketch.linear_hash.hash_samples(0 * rows + x, coins) for x in range(task.n)]
            return np.array([(batch.values[rows, c // 32] >> c % 32 & 1).sum() for c in cells])

    settings = {"n": 50, "players": 333, "width": width, "hashes": hashes, "project": False}
    result = run(CountMeanSketch, **settings)
    assert result.output == pytest.approx(run(BruteForceSketch, **settings).output)
    assert any("more players do not remove" in note for note in result.notes) == bool(hashes)


@pytest.mark.statistical
def test_dense_unary_encoding_sets_each_bit_with_its_probability():
    class BitFrequencies(UnaryEncoding):
        def decide(self, task, inbox):
            bits = np.unpackbits(inbox.stored().values().astype(np.uint8), 1, bitorder="little")
            assert not bits[:, task.n :].any()
            assert np.array_equal(self.count_support(task, inbox), bits[:, : task.n].sum(axis=0))
            return bits[:, : task.n].mean(axis=0)

    source = np.eye(131)[77]
    result = run(BitFrequencies, source=source, privacy=math.log(3), variant="oue", players=20_000)
    assert result.output == pytest.approx(0.25 + 0.25 * source, abs=0.016)  # 4.5 standard errors.


def test_unary_encoding_keeps_its_draws_if_the_buffer_is_too_small(monkeypatch):
    settings = {"n": 40, "privacy": 1, "players": 50}
    expected = run(UnaryEncoding, **settings).output
    monkeypatch.setattr(noise_bits, "_estimate_capacity", lambda mean_count: 3)
    assert np.array_equal(run(UnaryEncoding, **settings).output, expected)
