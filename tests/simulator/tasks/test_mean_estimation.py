import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from scipy.stats import chisquare

from simulator import Coins, InputError, RunError, Survey, codes, configure, run
from simulator.tasks.means.ziggurat import generate_normals

ROWS = np.array([[3.0, -1.0], [0.0, 2.0], [-6.0, 8.0], [1.0, 1.0]])


class FirstCoordinate(Survey):
    """Not vectorized, and its decoded message is not a vector."""

    task = "mean-estimation"

    def code(self, task):
        return codes.Float32()

    def message(self, task, player):
        return player.vector[0]

    def decide(self, task, inbox):
        return [inbox.mean(), 0]


class DecodedFirstCoordinate(FirstCoordinate):
    def decode_vectors(self, task, batch):
        return np.column_stack([batch.values, 0 * batch.values])


class WrongShape(FirstCoordinate):
    def decode_vectors(self, task, batch):
        return batch.values


def test_scores_match_hand_calculation():
    # The squared norms add up to 116, and the second coordinates have the mean 2.5.
    expected = {"nmse": 6.25 / 29, "bits_per_coordinate": 16}
    assert run(FirstCoordinate, source=ROWS).metrics == expected
    assert run(DecodedFirstCoordinate, source=ROWS).metrics == expected | {"vnmse": 70 / 116}


def test_vnmse_and_rate_cover_only_the_players_that_replied():
    rows = np.column_stack([np.ones(40), np.arange(40)])
    result = run(DecodedFirstCoordinate, source=rows, dropout=0.5)
    squares = rows[result.ledger.up_by_player > 0] ** 2
    assert 0 < len(squares) < 40
    assert result.metrics["vnmse"] == pytest.approx(squares[:, 1].sum() / squares.sum())
    assert result.metrics["bits_per_coordinate"] == 16


def test_decoded_vectors_of_another_shape_are_rejected():
    with pytest.raises(RunError, match=r"decode_vectors must return the shape \(1, 2\)"):
        run(WrongShape, source=ROWS)


@pytest.mark.parametrize("source", ["normal", "lognormal", "sparse", "identical", "clustered"])
def test_vectors_do_not_depend_on_blocks_and_are_those_that_are_scored(source):
    settings = {"compressor": "float64", "source": source, "d": 200, "players": 9}
    results = [run("compressed-mean", blocks=count, **settings) for count in (1, 9)]
    assert results[0].output == pytest.approx(results[1].output)
    assert results[0].metrics["nmse"] < 1e-28 and results[0].metrics["vnmse"] == 0


def generate_vectors(**settings):
    truth = configure("compressed-mean", d=300, players=50, **settings).create_job().truth
    return truth.generate_rows(np.arange(50))


@pytest.mark.statistical
def test_sources_have_their_distributions():
    assert generate_vectors().std() == pytest.approx(1, abs=0.03)
    assert np.log(generate_vectors(source="lognormal")).std() == pytest.approx(1, abs=0.03)
    assert set(np.count_nonzero(generate_vectors(source="sparse"), axis=1)) == {3}
    assert not np.ptp(generate_vectors(source="identical"), axis=0).any()
    assert generate_vectors(source="clustered").std(axis=0).mean() == pytest.approx(0.1, abs=0.01)
    assert np.linalg.norm(generate_vectors(max_norm=2), axis=1) == pytest.approx(2)


@pytest.mark.parametrize(
    ("protocol", "settings"), [("compressed-mean", {"compressor": "sign"}), ("correlated-mean", {})]
)
def test_memory_is_that_of_one_block(protocol, settings):
    run(protocol, players=2, **settings)
    tracemalloc.start()
    run(protocol, d=1024, players=4096, **settings)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 1024 * 4096 / 2


def test_matrix_is_read_from_files_and_frames_without_its_identifiers(tmp_path):
    rows = np.arange(18).reshape(6, 3) / 4
    frame = pd.DataFrame(rows, columns=list("abc")).assign(client_id=range(101, 107), site="x")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "rows.npy", rows.astype(np.float32))
    for settings in (
        {"source": tmp_path / "rows.npy"},
        {"source": tmp_path / "rows.csv", "source.without": "site"},
        {"source": frame, "source.columns": "a+b+c"},
    ):
        result = run("compressed-mean", compressor="float32", **settings)
        assert (result.players, result.output.tolist()) == (6, [1.875, 2.125, 2.375])


def test_row_with_a_missing_value_is_reported():
    result = run("compressed-mean", compressor="float32", source=np.array([[1, 2], [np.nan, 5]]))
    assert result.output.tolist() == [1, 2]
    assert "1 row with missing values" in repr(result)


def test_rows_above_max_norm_are_rejected_unless_they_are_clipped():
    with pytest.raises(InputError, match=r"2 of 4 rows exceed max_norm=2.* Set max_norm=10\b"):
        configure("compressed-mean", source=ROWS, max_norm=2)
    settings = {"source": ROWS[2:], "source.clip": True, "max_norm": 5, "compressor": "float64"}
    result = run("compressed-mean", **settings)
    assert result.output.tolist() == [-1, 2.5]
    assert "1 of 2 rows exceed max_norm=5" in result.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": ROWS, "d": 3}, "2 columns, but d=3"),
        ({"source": ROWS, "players": 3}, "4 rows, one for each player"),
        ({"source": 0 * ROWS}, "largest magnitude"),
        ({"source": 1e40 * ROWS}, "Rescale the matrix"),
        ({"source": [[1, np.inf]]}, "infinite"),
        ({"source": "sparse", "source.nonzeros": 5, "d": 4}, "at most d=4"),
        ({"d": 10**9}, "d must be at most"),
    ],
)
def test_invalid_input_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        run("compressed-mean", **settings)


def test_answer_of_another_length_is_rejected():
    with pytest.raises(RunError, match=r"d=3 numbers; got shape \(2,\)"):
        run(FirstCoordinate, d=3)


@pytest.mark.statistical
def test_generated_numbers_are_normal_in_the_center_and_the_tails():
    coins = Coins.from_seed(0, 0, "data").for_players(np.arange(2000))
    normals = generate_normals(coins, "coordinates", 2000)
    counts, edges = np.histogram(normals, 86, (-4.3, 4.3))
    counts = np.append(counts, normals.size - counts.sum())
    probabilities = np.append(np.diff(ndtr(edges)), 2 * ndtr(-4.3))
    assert chisquare(counts, normals.size * probabilities).pvalue > 1e-5
