import functools
import itertools
from collections import Counter

import numpy as np
import pytest

from simulator import Coins, InputError, RunError, configure, run
from simulator.codes import Ragged
from simulator.tasks.mixtures import Lookalike, Mixture
from simulator.tasks.mixtures.corpus import Corpus

TOPICS = [
    ["goal", "match", "team", "coach", "league", "striker"],
    ["flour", "oven", "butter", "sugar", "dough", "crème"],
]


def make_documents(count, topics=TOPICS, length=20):
    generator = np.random.default_rng(0)
    words = [topic + ["the"] * 5 for topic in topics]
    return [" ".join(generator.choice(words[i % len(words)], length)) for i in range(count)]


def compute_snapshot_distribution(mixture, aperture):
    """The probability of every sequence of items."""
    powers = [functools.reduce(np.multiply.outer, [p] * aperture) for p in mixture.constituents]
    return np.tensordot(mixture.weights, powers, 1)


def test_transport_distance_matches_a_manual_calculation():
    pure = Mixture(np.array([0.5, 0.5]), np.eye(3)[:2])
    other = Mixture(np.array([0.75, 0.25]), np.array([[0, 1, 0], [0.6, 0, 0.4]]))
    # A quarter moves at cost 0.4, and a quarter at cost 1.
    assert pure.distance(other) == other.distance(pure) == pytest.approx(0.35)


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("k", [2, 3, 4])
def test_lookalikes_agree_up_to_aperture_2k_minus_2_and_no_further(n, k):
    even, odd = (Lookalike(odd=odd).draw(n, k, None) for odd in (False, True))
    assert (
        np.abs(
            compute_snapshot_distribution(even, 2 * k - 2)
            - compute_snapshot_distribution(odd, 2 * k - 2)
        ).sum()
        < 1e-14
    )
    assert (
        np.abs(
            compute_snapshot_distribution(even, 2 * k - 1)
            - compute_snapshot_distribution(odd, 2 * k - 1)
        ).sum()
        > 1e-2
    )
    assert even.distance(odd) == pytest.approx(1 / (2 * k - 1))


@pytest.mark.statistical
def test_assigned_snapshots_follow_the_mixture():
    job = configure("mixture", n=3, players=2, samples_per_player=100_000).create_job()
    items = job.truth.draw_snapshots(Coins("test").for_players(np.arange(2)), 100_000, 3)
    observed = np.bincount(items.reshape(-1, 3) @ [9, 3, 1], minlength=27) / 200_000
    # The expected L1 error is at most √(27/200,000) = 0.012.
    assert (
        np.abs(observed - compute_snapshot_distribution(job.truth.mixture, 3).ravel()).sum() < 0.02
    )


@pytest.mark.statistical
def test_snapshot_draws_distinct_positions_of_one_record_uniformly():
    records = Ragged(np.arange(7), np.array([4, 3]))
    snapshots = Corpus("abcdefg", records, records, ()).draw_snapshots(
        Coins("test").for_players(np.arange(48_000)), 1, 3
    )
    observed = Counter(map(tuple, snapshots[:, 0].tolist()))
    expected = dict.fromkeys(itertools.permutations(range(4), 3), 1000)
    expected |= dict.fromkeys(itertools.permutations(range(4, 7)), 4000)
    assert observed == pytest.approx(expected, rel=0.13)  # Four standard deviations.


def test_held_out_loss_by_hand():
    records = Ragged(np.array([0, 0, 1, 1]), np.array([2, 2]))
    scores = Corpus("ab", records, records, ()).compute_log_losses(
        Mixture.from_coins([0.5, 0.5], [0, 1])
    )
    record = 0.5 * 0.995**2 + 0.5 * 0.005**2
    assert scores == pytest.approx({"log_loss": -np.log2(record) / 2, "log_loss_unmixed": 1})


@pytest.mark.statistical
def test_documents_give_each_topics_top_words(tmp_path):
    path = tmp_path / "posts.txt"
    path.write_text("\n".join([*make_documents(400), "goal", ""]), encoding="utf-8")
    result = run("mixture", source=path, players=40_000)
    assert sorted(sorted(top[:6]) for top in result.output["top_words"]) == sorted(
        map(sorted, TOPICS)
    )
    assert result.output["conclusive"]
    assert result.metrics["log_loss"] < result.metrics["log_loss_unmixed"] - 0.4
    assert result.succeeded is None
    assert "1 of 401" in result.notes[0]
    assert "goal" not in repr(result.experiment.public)
    labels = {label.get_text() for axes in result.plot().axes for label in axes.get_yticklabels()}
    assert "crème" in labels


@pytest.mark.statistical
def test_many_players_find_no_topics_in_few_similar_documents():
    similar_documents = make_documents(30, [TOPICS[0] + TOPICS[1]], length=8)
    result = run("mixture", source=similar_documents, players=200_000)
    assert result.output["caveat"] == "one constituent, or too few samples"
    assert len(result.output["top_words"]) == 1


@pytest.mark.statistical
def test_coins_from_a_table_of_tosses():
    generator = np.random.default_rng(0)
    tosses = generator.random((4000, 6)) < generator.choice([0.2, 0.7], (4000, 1))
    result = run("coins", source=tosses.astype(int))
    assert result.params["aperture"] == 6
    assert result.output["biases"] == pytest.approx([0.2, 0.7], abs=0.03)
    assert not run("coins", source=tosses[:30].astype(int)).output["conclusive"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": ["one line"]}, "Too few samples"),
        ({"source": make_documents(9)}, "9 usable"),
        ({"source": make_documents(20), "n": 50}, "13 words"),
        ({"source": "colinear"}, "Did you mean 'collinear'"),
        ({"source.weights": "1+2+3"}, "k=2 positive"),
        ({"source": "biased", "source.biases": "0.5+2"}, "from 0 to 1"),
    ],
)
def test_bad_input_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        run("mixture", **settings)


def test_an_answer_that_is_no_mixture_is_rejected():
    job = configure("coins").create_job()
    for answer in ([0.5], Mixture.from_coins([0.2, 0.2], [0, 1]), Mixture.from_coins([1], [1.5])):
        with pytest.raises(RunError):
            job.task.score(job.truth, answer)


def test_eps_is_in_l1():
    task = configure("coins", eps=0.1).task
    assert [task.succeeded({"transport_error": e}) for e in (0.049, 0.051)] == [True, False]


@pytest.mark.statistical
def test_a_source_in_the_users_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from simulator.tasks.mixtures import Mixture, MixtureSource\n"
        "class Two(MixtureSource):\n"
        "    def draw(self, n, k, coins):\n"
        "        return Mixture.from_coins([0.5, 0.5], [0.1, 0.8])\n"
    )
    result = run("coins", source=f"{tmp_path}/mine.py:Two")
    assert result.output["biases"] == pytest.approx([0.1, 0.8], abs=0.02)
    assert result.plot().axes[0].get_xlabel() == "probability of heads"
