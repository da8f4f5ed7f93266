"""The bounds of mean estimation, in runs, tables and figures."""

import numpy as np
import pytest

from protocols.optimization.compressors import Compressor
from simulator import InputError, bound, cost, plot_runs, run, sweep
from simulator.tasks import MeanEstimation


class ZeroDeclaredUnbiased(Compressor):
    def write(self, writer, vectors):
        writer.write(np.zeros(len(vectors), int), 1)

    def read(self, reader, d):
        return np.zeros((len(reader.read(1)), d))

    def variance(self, d):
        return 1.0


class ConstantVectors(MeanEstimation):
    def deal(self, truth, index, coins):
        return {"vector": np.ones((len(index), self.d))}


def test_bounds_match_reference():
    bounds = bound(task="mean-estimation", players=10, bits_per_coordinate=[1, 2, 4]).to_frame()
    assert bounds["min_vnmse"].tolist() == [1 / 4, 1 / 16, 1 / 256]
    assert bounds["min_unbiased_vnmse"].tolist() == pytest.approx([1 / 3, 1 / 15, 1 / 255])
    assert bounds["min_unbiased_nmse"].tolist() == pytest.approx([1 / 30, 1 / 150, 1 / 2550])


def test_bit_bounds_invert_the_error_bounds():
    problem = {"task": "mean-estimation", "d": 100, "players": 4}
    assert bound(**problem, eps=1 / 64).min_bits == 800
    assert bound(**problem, eps=0.0166666).min_unbiased_bits == 800
    assert bound(**problem, eps=0.5).min_bits == 0  # The answer 0 has an nmse of 1/players.


def test_setting_of_another_task_is_explained():
    with pytest.raises(InputError, match="d is a setting of task=mean-estimation"):
        bound(d=4)
    with pytest.raises(InputError, match="mean-estimation"):
        bound(task="mean")


@pytest.mark.parametrize(
    ("protocol", "settings", "expected_bounds", "note"),
    [
        ("compressed-mean", {"compressor": "sign"}, (1 / 64, 1 / 16), ""),
        ("compressed-mean", {"compressor": "drive"}, (1 / 60, 1 / 15), ""),
        ("compressed-mean", {"compressor": "drive", "source": "identical"}, (None, 1 / 15), "nmse"),
        ("compressed-mean", {"source": "sparse"}, (None, None), "may be easier"),
        ("compressed-mean", {"source": np.eye(4, 32)}, (None, None), "may be easier"),
        ("compressed-mean", {"max_norm": 1}, (None, None), "max_norm"),
        ("compressed-mean", {"compressor": "float64"}, (None, None), "sent exactly"),
        ("compressed-mean", {"task": ConstantVectors}, (None, None), "overrides"),
        ("correlated-mean", {"source": "normal"}, (1 / 252, 1 / 63), ""),
        ("correlated-mean", {"source": "identical"}, (None, None), "may be easier"),
    ],
)
def test_run_shows_only_the_bounds_that_apply(protocol, settings, expected_bounds, note):
    standing = run(protocol, d=32, players=4, **settings).standing
    assert (standing.min_nmse, standing.min_vnmse) == pytest.approx(expected_bounds)
    assert note in standing.note and bool(note) == standing.note.startswith("No ")


def get_legend_labels(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].get_texts()]


@pytest.mark.statistical
def test_figure_draws_both_bounds_and_explains_points_below_them():
    results = [
        run("compressed-mean", d=256, players=20, compressor=name, source=source)
        for name, source in [("eden", "normal"), ("sign", "normal"), ("top-k", "sparse")]
    ]
    figure = plot_runs(results, y="vnmse")
    curves = {line.get_label(): line.get_data() for line in figure.axes[0].lines}
    rates, errors = curves["proven lower bound for any protocol on normal vectors, 4⁻ᵇ"]
    assert errors == pytest.approx(4.0**-rates)
    rates, errors = curves[
        "proven lower bound for unbiased protocols on normal vectors, 1/(4ᵇ − 1)"
    ]
    assert errors == pytest.approx(1 / (4.0**rates - 1))
    remarks = [label for label in get_legend_labels(figure) if "below" in label]
    assert len(remarks) == 1 and "top-k" in remarks[0] and "does not cover" in remarks[0]
    assert not any(
        "bound" in label for label in get_legend_labels(plot_runs(results[2:], x="bits"))
    )


def test_false_claim_of_no_bias_is_named_in_every_output():
    settings = {"compressor": ZeroDeclaredUnbiased, "d": 64, "players": 4}
    assert "biased" in run("compressed-mean", **settings).standing.note
    study = sweep("compressed-mean", trials=3, jobs=1, **settings)
    assert "vnmse is below it: sampling error, or the protocol is biased" in repr(study)
    assert "biased" in get_legend_labels(study.plot(y="vnmse"))[0]


@pytest.mark.statistical
def test_cost_finds_the_bits_for_an_nmse_and_shows_their_bound():
    # At 2 bits, eden has a vnmse of 0.133, and at 3 bits of 0.036.
    settings = {"d": 256, "players": 4, "eps": 0.0166666, "source": "normal"}
    (result,) = cost("compressed-mean", over="payload_bits", trials=10, jobs=1, **settings)
    assert 2.3 * 256 < result.value <= 3 * 256
    assert result.standing.min_bits == 2 * 256 * 4
    assert result.bits == 4 * (32 + result.value)
