from collections import Counter

import numpy as np
import pandas as pd
import pytest

from simulator import Coins, InputError, configure, run
from simulator.tasks.alias import AliasTable
from simulator.tasks.sources import Source


def draw_probabilities(protocol="send-sample", trial=0, **settings):
    return configure(protocol, **settings).create_job(0, trial).truth.probabilities


@pytest.mark.statistical
@pytest.mark.parametrize(
    "weights", [[1], [0, 1], [3, 0, 1], [1, 1, 1, 1], [5, 0, 0, 1, 2], list(range(17)), [1] * 15]
)
def test_alias_table_draws_each_element_at_its_rate(weights):
    p, draws = np.array(weights) / sum(weights), 200_000
    words = Coins.from_seed(0, 0, "test").for_players(np.arange(draws)).words("word")
    counts = np.bincount(AliasTable(p).sample(words), minlength=len(p))
    # Four standard deviations, which is a tolerance of 0 for an impossible element.
    assert (np.abs(counts - draws * p) <= 4 * np.sqrt(draws * p * (1 - p))).all()


def test_extreme_words_never_draw_an_impossible_element():
    words = np.array([*range(8), *(2**64 - 1 - low for low in range(8))], np.uint64)
    assert set(AliasTable(np.array([0, 0.3, 0, 0.7, 0])).sample(words)) == {1, 3}


def test_zipf_by_hand():
    assert draw_probabilities(n=3, source="zipf") == pytest.approx([6 / 11, 3 / 11, 2 / 11])
    assert draw_probabilities(n=2, source="zipf", **{"source.exponent": 2}) == pytest.approx(
        [0.8, 0.2]
    )


@pytest.mark.parametrize("n", [2, 7, 64])
@pytest.mark.parametrize(("protocol", "gamma"), [("send-sample", 0.4), ("collision-test", 0.2)])
def test_hard_source_is_paired_and_gamma_from_uniform(n, protocol, gamma):
    p = draw_probabilities(protocol, n=n, eps=0.2, source="hard")
    assert np.abs(p - 1 / n).sum() == pytest.approx(gamma)
    assert p[: n // 2 * 2].reshape(-1, 2).sum(axis=1) == pytest.approx(2 / n)
    assert configure(protocol, n=n, eps=0.2, source="hard").params["source.gamma"] == gamma


def test_default_gamma_follows_eps_and_stops_at_what_is_possible():
    experiment = configure("send-sample", n=5, source="hard")
    assert experiment.changed(eps=0.2).params["source.gamma"] == 0.4
    assert experiment.changed(eps=0.9).params["source.gamma"] == 0.8
    assert draw_probabilities(n=5, eps=0.9, source="hard").min() == 0


@pytest.mark.parametrize("source", ["hard", "dirichlet"])
def test_random_sources_change_with_the_trial_only(source):
    assert np.array_equal(
        draw_probabilities(source=source), draw_probabilities("grouping", source=source)
    )
    assert not np.array_equal(
        draw_probabilities(source=source), draw_probabilities(source=source, trial=1)
    )


@pytest.mark.statistical
def test_dirichlet_has_the_priors_second_moment():
    # E‖p‖² = (a + 1)/(n·a + 1); at this n it varies by under 1%.
    p = draw_probabilities(n=100_000, source="dirichlet", **{"source.concentration": 0.5})
    assert p @ p == pytest.approx(1.5 / 50_001, rel=0.03)


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("counts.txt", "pear 3\napple 1\n", {}),
        ("story.txt", "Pear, pear; apple. PEAR!", {}),
        ("table.csv", "id,fruit\n1,pear\n2,apple\n3,pear\n4,pear\n", {"source.column": "fruit"}),
    ],
)
def test_files_give_their_frequencies_in_sorted_order(tmp_path, name, text, settings):
    (tmp_path / name).write_text(text)
    result = run("send-sample", source=tmp_path / name, **settings)
    assert result.truth.probabilities == pytest.approx([0.25, 0.75])
    assert "pear" in result.experiment.task.describe(result.truth, result.output)[1]
    assert np.array_equal(run("send-sample", **result.params).output, result.output)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (["b", "a", "b", "b"], {}),
        (np.array([9, 2, 9, 9]), {}),
        ([9.0, 2.0, 9.0, np.nan, 9.0], {}),
        (pd.Series(["b", "a", "b", "b"]), {}),
        (pd.DataFrame({"x": [7, 1, 7, 7], "y": 0}), {"source.column": "x"}),
        ([0.25, 0.75], {}),
        (pd.Series(list("babb")).value_counts(normalize=True), {}),
        ([1, 3], {"source.format": "counts"}),
        ([0.9, 0.1, 0.9, 0.9], {"source.format": "table"}),
        (Counter("babb"), {}),
    ],
)
def test_python_objects_are_sources(source, settings):
    assert draw_probabilities(source=source, **settings) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"source": "worst"}, "only for `bittally cost`"),
        ({"source": "zipff"}, "Did you mean 'zipf'"),
        ({"source": "missing.txt"}, "neither a source nor a file"),
        ({"source": "alice", "n": 10}, "Leave n out"),
        ({"source": [0.5, 0.7]}, "add up to 1.2"),
        ({"source": [1.5, -0.5]}, "element 1 the weight -0.5"),
        ({"source": []}, "no values|no rows|empty"),
        ({"source": [[1], [1, 2]]}, "differ in length"),
        ({"source": 5}, "not a source"),
        ({"source": None}, "not a source"),
        ({"source": "hard", "n": 3, "source.gamma": 0.9}, "at most 0.666"),
        ({"source": "zipf", "source.deal": True}, "Unknown setting"),
        ({"source": [0.5, 0.5], "source.deal": True}, "integer counts"),
        ({"source": list("abc"), "source.deal": True, "players": 4}, "only 3 can be assigned"),
    ],
)
def test_bad_sources_are_rejected_with_the_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        configure("send-sample", **settings)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, 2], "2 weights for n=3"),
        ([1, np.nan, 1], "finite"),
        ([0, 0, 0], "positive"),
        (None, "one weight per element"),
        (["a", "b", "c"], "numbers"),
    ],
)
def test_a_users_weights_are_checked(weights, cause):
    class FixedWeights(Source):
        def weights(self, n, coins):
            return weights

    with pytest.raises(InputError, match=cause):
        run("send-sample", n=3, source=FixedWeights)


def test_a_source_can_come_from_a_file_of_code(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from simulator.tasks.sources import Source\n"
        "class Spike(Source):\n"
        "    height: float = 1\n"
        "    def weights(self, n, coins):\n"
        "        return [self.height] + [1] * (n - 1)\n"
    )
    p = draw_probabilities(n=3, source=f"{tmp_path}/mine.py:Spike", **{"source.height": 2})
    assert p == pytest.approx([0.5, 0.25, 0.25])


def test_full_partition_uses_each_observed_sample_once():
    result = run("send-sample", source=list("abracadabra!"), **{"source.deal": True})
    assert result.experiment.task.has_assigned_samples and result.players == 12
    assert result.output * 12 == pytest.approx([1, 5, 2, 1, 1, 2])


@pytest.mark.statistical
def test_assigned_samples_are_shuffled_and_never_repeat():
    settings = {"source": np.arange(1000), "source.deal": True, "samples_per_player": 5}
    assigned_samples = (
        configure("send-sample", players=100, **settings).create_job().truth.assigned_samples
    )
    assert assigned_samples.shape == (100, 5) and len(np.unique(assigned_samples)) == 500
    # Four standard deviations of the correlation of 500 independent pairs.
    assert abs(np.corrcoef(np.arange(500), assigned_samples.ravel())[0, 1]) < 4 / 500**0.5
