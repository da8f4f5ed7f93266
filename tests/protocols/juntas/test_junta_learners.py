import itertools

import numpy as np
import pytest

from protocols.juntas.cover import select_candidate
from simulator import InputError, configure, run
from simulator.tasks.juntas import ParitySums, count_odd_parities


def run_trials(count, **settings):
    experiment = configure("junta-learn", d=20, k=3, **settings)
    return [run(experiment, trial=trial) for trial in range(count)]


@pytest.mark.statistical
def test_three_hundred_samples_find_a_hidden_parity():
    runs = run_trials(40, players=300)
    assert np.mean([r.metrics["right_set"] for r in runs]) >= 0.95
    assert np.mean([r.metrics["l1_error"] for r in runs]) <= 0.15
    # At the fit test's level of 0.004, four rejections in 40 have probability 0.00002.
    assert sum(r.output["conclusive"] for r in runs) >= 37


@pytest.mark.statistical
@pytest.mark.parametrize("players", [1, 2, 40])
def test_too_few_samples_are_reported_with_few_false_positives(players):
    runs = run_trials(20, players=players)
    assert not any(r.output["conclusive"] for r in runs)
    # The fit test may reject first, with probability 0.004, and a column may be a false positive,
    # with probability delta = 0.05. Each limit is exceeded with probability under 0.0004.
    assert sum("Too few samples" in r.notes[0] for r in runs) >= 18
    assert sum(bool(r.output["relevant"]) for r in runs) <= 5


@pytest.mark.statistical
def test_a_uniform_source_has_no_relevant_column():
    runs = run_trials(40, **{"source.distance": 0})
    # Binomial(40, delta = 0.05) exceeds 7 with probability 0.0007.
    assert sum(bool(r.output["relevant"]) for r in runs) <= 7


@pytest.mark.parametrize(
    ("protocol", "d", "sets"), [("junta-learn", 20, 20 + 190 + 1140), ("junta-cover", 5, 30)]
)
@pytest.mark.parametrize(("m", "width"), [(1, 1), (63, 5.2), (64, 5.2)])
def test_parity_sums_give_the_raw_output(protocol, d, sets, m, width):
    shared = {"d": d, "source": "random-cells", "players": 7, "samples_per_player": m}
    raw, sums = (run(protocol, message=message, **shared) for message in ("raw", "parity-sums"))
    assert raw.to_dict()["output"] == sums.to_dict()["output"]
    assert raw.bits.total == 7 * m * d
    # A Binomial(64, ½) sum has 4.05 bits of entropy, and a fixed width is 6 or 7.
    assert 0.75 * width <= sums.bits.total / (7 * sets) <= width


@pytest.mark.statistical
def test_two_round_bits_match_a_manual_count():
    result = run("junta-learn", d=20, message="two-round", first_round=300, players=20_300)
    bits = result.bits
    assert (bits.up, bits.down, bits.down_broadcast) == (300 * 20 + 20_000 * 3, 20_000 * 11, 11)
    assert result.metrics["l1_error"] < 0.04  # 300 samples alone give about 0.12.


@pytest.mark.statistical
@pytest.mark.parametrize(("m", "second_round_bits"), [(3, 3 * 3), (500, 7 * 9)])
def test_two_round_output_equals_raw_output_for_the_same_set(m, second_round_bits):
    shared = {"d": 10, "players": 200, "samples_per_player": m}
    two_round = run("junta-learn", message="two-round", first_round=100, **shared)
    assert two_round.to_dict()["output"] == run("junta-learn", **shared).to_dict()["output"]
    assert two_round.bits.up == 100 * (10 * m + second_round_bits)


@pytest.mark.statistical
@pytest.mark.parametrize("protocol", ["junta-learn", "junta-cover", "junta-test"])
def test_no_replies_is_inconclusive(protocol):
    result = run(protocol, d=5, players=2, dropout=0.999)
    assert result.bits.up == 0
    assert "inconclusive" in repr(result)


def select_candidate_exactly(rows, rule):
    """Both rules on the whole cube, in units of 1/(8·len(rows)), for d = 3, k = 2 and grid = 4."""
    cube, tables = list(itertools.product((0, 1), repeat=3)), []
    for a, b in itertools.combinations(range(3), 2):
        for cells in itertools.product(range(5), repeat=4):
            table = [cells[2 * x[a] + x[b]] * len(rows) for x in cube]
            if sum(cells) == 4 and table not in tables:
                tables.append(table)
    frequencies = [8 * rows.tolist().count(list(x)) for x in cube]

    def compute_gap(table, i, j):
        return abs(sum(table[x] - frequencies[x] for x in range(8) if tables[i][x] > tables[j][x]))

    indices = range(len(tables))
    if rule == "min-distance":
        return tables[
            min(indices, key=lambda i: max(compute_gap(tables[i], i, j) for j in indices))
        ]
    wins = [0] * len(tables)
    for i, j in itertools.combinations(indices, 2):
        wins[i if compute_gap(tables[i], i, j) <= compute_gap(tables[j], i, j) else j] += 1
    return tables[wins.index(max(wins))]


@pytest.mark.parametrize("rule", ["min-distance", "tournament"])
@pytest.mark.parametrize("seed", range(2))
def test_candidate_selection_agrees_with_its_definition(rule, seed):
    rows = (np.random.default_rng(seed).random((23, 3)) < [0.5, 0.2, 0.7]).astype(int)
    winner = select_candidate(
        ParitySums(3, 3, 23, count_odd_parities(rows[None], 3)[0]), 2, 4, rule
    )
    masses = winner.compute_marginal([0, 1, 2]).ravel() * 8 * len(rows)
    assert masses.tolist() == select_candidate_exactly(rows, rule)


@pytest.mark.statistical
def test_coarse_grid_sets_caveat():
    result = run("junta-cover", d=4, grid=2, players=5000)
    assert not result.succeeded
    assert result.output["caveat"] == "too coarse a grid"


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("junta-cover", {"d": 20, "k": 3}, "use junta-learn"),
        ("junta-cover", {"d": 1000, "k": 10, "players": 5}, r"about 10\^"),
        ("junta-learn", {"d": 1000, "k": 3}, "Lower k or d"),
        ("junta-learn", {"d": 100, "message": "parity-sums", "players": 10**4}, "message=raw"),
        ("junta-learn", {"message": "two-round", "players": 1}, "a player each"),
    ],
)
def test_impossible_sizes_are_rejected_before_any_work(protocol, settings, message):
    with pytest.raises(InputError, match=message):
        configure(protocol, **settings)


def make_non_junta_table(kind, generator):
    """Rows with two heavily biased columns, and a dependence that no small parity shows."""
    rows = generator.integers(2, size=(2000, 200 if kind == "many small biases" else 24))
    if kind == "many small biases":
        rows = (generator.random(rows.shape) < 0.515).astype(int)
    elif kind == "parity of three":
        rows[:, 9] = rows[:, 7] ^ rows[:, 8] ^ (generator.random(2000) < 0.3)
    else:
        rows[:, 2:] = rows[generator.integers(2000, size=2000) // 2, 2:]
    rows[:, :2] = generator.random((2000, 2)) < 0.2
    return rows


@pytest.mark.statistical
@pytest.mark.parametrize("kind", ["many small biases", "parity of three", "repeated rows"])
def test_a_non_junta_is_not_conclusive(kind):
    table = make_non_junta_table(kind, np.random.default_rng(0))
    assert run("junta-learn", source=table, k=2).output["caveat"] == "not a junta on 2 columns"


@pytest.mark.statistical
def test_the_fit_test_handles_more_than_256_cells():
    result = run("junta-learn", d=12, k=10, source="random-cells", players=20_000)
    assert "not a junta" not in result.output["caveat"]  # The test's level is under 0.004.


@pytest.mark.statistical
def test_the_first_round_allows_for_dropout():
    replies = [
        run("junta-learn", message="two-round", dropout=dropout).ledger.exchanges["replied"][0]
        for dropout in (0, 0.6)
    ]
    assert replies[1] > 0.95 * replies[0]
