import numpy as np
import pytest

from protocols.learning.pooled_histogram import select_step
from simulator import InputError, Survey, check, configure, cost, run
from simulator.files import load_sites

PENGUINS = {"source": "penguins", "source.column": "species", "split_by": "island"}
SITE_LEARNERS = ["send-sample", "multiset", "pooled-histogram"]


@pytest.mark.parametrize("name", ["send-sample", "multiset"])
def test_lossless_learners_return_the_pooled_frequencies(name):
    result = run(name, **PENGUINS)
    assert result.output == pytest.approx(np.array([152, 68, 124]) / 344)
    assert result.standing.min_bits is None
    assert result.standing.min_samples is None


def test_sizes_are_paid_for_and_not_public():
    result = run("send-sample", **PENGUINS)
    # Sizes 168, 124 and 52 in Elias gamma, and 2 bits a row.
    assert result.ledger.up_by_player.tolist() == [15 + 336, 13 + 248, 11 + 104]
    assert set(result.experiment.public) == {"players", "n", "eps", "delta"}


@pytest.mark.statistical
def test_pooled_histogram_is_unbiased_and_meets_eps_on_unequal_differing_sites():
    generator, sizes = np.random.default_rng(0), [3000, 700, 40, 5, 1] * 4
    sites = np.repeat(np.arange(len(sizes)), sizes)
    symbols = (sites + generator.geometric(0.5, len(sites))) % 8
    experiment = configure("pooled-histogram", source=symbols, split_by=sites, project=False)
    results = [run(experiment, trial=trial) for trial in range(60)]
    errors = np.array([result.output for result in results]) - np.bincount(symbols) / len(sites)
    assert results[0].resolved["step"] > 50
    assert (np.abs(errors.mean(axis=0)) < 4.5 * errors.std(axis=0) / np.sqrt(60)).all()
    assert sum(not result.succeeded for result in results) <= 4


def test_step_by_hand_for_sites_of_one_row():
    # V = 10⁴·(step − 1), and (√4 + 2.326)²·V ≤ (0.1·10⁴)² gives step − 1 ≤ 5.3.
    assert select_step(np.array([1]), np.array([10_000]), 4, 0.1, 0.01) == 6


def test_cost_measures_at_the_given_sites():
    (result,) = cost("send-sample", trials=10, jobs=1, **PENGUINS)
    assert (result.players, result.bits, result.over) == (3, 727, None)


def test_site_learners_keep_the_accounting_rules():
    assert not check(SITE_LEARNERS, **PENGUINS).warnings


class Undeclared(Survey):
    pass


@pytest.mark.parametrize(
    ("protocol", "settings", "cause"),
    [
        *[
            (protocol, {}, "split_by would bias it")
            for protocol in ("grouping", "quantized-histogram", "collision-test", Undeclared)
        ],
        ("multiset", {"dropout": 0.1}, "dropout must be 0"),
        ("pooled-histogram", {"estimator": "shrinkage"}, "must be unbiased"),
        ("multiset", {"samples_per_player": 5}, "omit samples_per_player"),
        ("multiset", {"players": 4}, "makes 3 players"),
        ("multiset", {"source.deal": True}, "omit source.deal"),
        ("multiset", {"split_by": "islands"}, "no column 'islands'"),
    ],
)
def test_settings_that_would_bias_or_be_ignored_are_rejected(protocol, settings, cause):
    with pytest.raises(InputError, match=cause):
        configure(protocol, **PENGUINS | settings)


def test_a_table_of_counts_keeps_a_site_called_na(tmp_path):
    (path := tmp_path / "counts.csv").write_text("site,word,count\nNA,a,3\nNA,b,1\nEU,b,4\n,a,9\n")
    sites = load_sites(path, "site", count_column="count")
    assert sites.names.tolist() == ["EU", "NA"]
    assert (sites.pooled.counts.tolist(), sites.pooled.dropped_rows) == ([3, 5], 1)
    with pytest.raises(InputError, match="may hold its counts"):
        load_sites(path, "site", column="word")


def test_each_file_of_a_directory_can_be_a_site(tmp_path):
    (tmp_path / "east.csv").write_text("word\na\nb\nb\n")
    (tmp_path / "west.csv").write_text("word\nb\n")
    result = run("multiset", source=tmp_path, split_by="file", **{"source.column": "word"})
    assert (result.players, result.output.tolist()) == (2, [0.25, 0.75])
