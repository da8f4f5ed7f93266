"""DP-FedAvg: its mechanism, its accounting, and the settings that would invalidate them."""

import importlib.util
import sys

import numpy as np
import pytest

from protocols.optimization.parts import LocalUpdate, Transform
from protocols.optimization.parts.transforms import DPFedAvg
from protocols.optimization.privacy_accounting import (
    compute_gaussian_epsilon,
    compute_sampled_gaussian_epsilon,
)
from simulator import InputError, codes, configure, run, sweep

requires_accountant = pytest.mark.skipif(
    importlib.util.find_spec("dp_accounting") is None, reason="needs dp-accounting"
)
NO_NOISE = DPFedAvg(noise_multiplier=0, norm=1e30)


class ConstantUpdate(LocalUpdate):
    """Every coordinate of player m's update is m·value."""

    value: float = 0.0

    def compute_update(self, task, player, x):
        return np.full(task.d, player.index * self.value)


def fit_model(protocol, **settings):
    output = run(protocol, solve_optimum=False, **settings).output
    return np.append(output["weights"], output["intercept"])


def test_without_noise_and_clipping_it_is_fedavg():
    settings = {"step": 0.2, "batch": "all", "rounds": 5, "precondition": "none"}
    model = fit_model("local-sgd", transform=NO_NOISE, **settings)
    assert model == pytest.approx(fit_model("local-sgd", **settings), abs=1e-12)


def test_updates_are_clipped_and_unweighted():
    # The three updates have norms 0, 0.01·√14 and 0.02·√14, of which only the last is clipped.
    transform = DPFedAvg(noise_multiplier=0, norm=0.015 * np.sqrt(14))
    settings = {"local_update": ConstantUpdate(value=0.01), "players": 3, "split": "dirichlet"}
    model = fit_model("first-order", transform=transform, rounds=1, **settings)
    assert model == pytest.approx(np.full(14, (0.01 + 0.015) / 3))


def test_referee_clips_the_decoded_vector():
    # rand-k multiplies the norm of a constant vector by √(d/k), from 0.037 to 0.14.
    settings = {"compressor": "rand-k", "compressor.k": 1, "players": 2, "step": 1, "rounds": 1}
    transform, update = DPFedAvg(noise_multiplier=0, norm=0.05), ConstantUpdate(value=0.01)
    model = fit_model("first-order", transform=transform, local_update=update, **settings)
    assert np.linalg.norm(model) == pytest.approx(0.05 / 2)


def test_noise_precedes_every_transform_of_the_aggregate():
    aggregates = []

    class Recorder(Transform):
        def transform_aggregate(self, task, referee, aggregate):
            aggregates.append(aggregate)
            return aggregate

    run("first-order", transform=DPFedAvg(then=Recorder), local_update=ConstantUpdate, rounds=1)
    assert aggregates[0].all()


@pytest.mark.statistical
@requires_accountant
@pytest.mark.parametrize(("participation", "dropout"), [(1, 0), (0.001, 0), (0.5, 0.5)])
def test_noise_has_the_stated_deviation_also_in_empty_rounds(participation, dropout):
    settings = {"data": "synthetic", "rows": 10, "features": 4999, "l2": 0, "step": 1, "rounds": 4}
    settings |= {"participation": participation, "dropout": dropout, "local_update": ConstantUpdate}
    model = fit_model("first-order", transform=DPFedAvg(norm=1e-6, noise_multiplier=3), **settings)
    expected = np.sqrt(4) * 3e-6 / (participation * (1 - dropout) * 10)
    assert model.std() == pytest.approx(expected, rel=0.05)  # Five standard errors.


@pytest.mark.statistical
def test_sample_size_is_binomial_and_the_divisor_is_its_mean():
    settings = {"local_update": ConstantUpdate(value=2**-20), "participation": 0.25, "step": 1}
    result = run("first-order", transform=NO_NOISE, players=8, rounds=500, **settings)
    sample_sizes = result.ledger.by_round("up")[1:] / (32 * 14)
    # Five standard errors around the mean 2 and the variance 1.5.
    assert (sample_sizes.mean(), sample_sizes.var()) == pytest.approx((2, 1.5), abs=0.47)
    reply_counts = result.ledger.up_by_player / (32 * 14)
    assert result.output["intercept"] == pytest.approx(reply_counts @ np.arange(8) * 2**-20 / 2)


@pytest.mark.parametrize("settings", [{}, {"compressor": "top-k", "downlink": "qsgd"}])
@pytest.mark.parametrize("protocol", ["local-sgd", "gd", "accelerated-gd"])
def test_setup_sends_no_statistics(protocol, settings):
    result = run(protocol, transform="dp-fedavg", rounds=1, **settings)
    other = run(protocol, transform="dp-fedavg", rounds=1, split="dirichlet", **settings)
    assert result.ledger.by_round("up")[0] == 0
    assert result.resolved == other.resolved
    assert (result.resolved["precondition"], result.resolved["feedback"]) == ("none", "none")


@pytest.mark.parametrize(
    ("noise_multiplier", "round_count", "expected"),
    [(1, 1, 4.37718), (5, 100, 9.99726), (1e6, 1, 0), (1e-6, 1, 5.000042649e11)],
)
def test_gaussian_epsilon_matches_reference(noise_multiplier, round_count, expected):
    # The last is μ²/2 + μ·Φ⁻¹(1 − δ), the limit for large μ.
    epsilon = compute_gaussian_epsilon(noise_multiplier, round_count, 1e-5)
    assert epsilon == pytest.approx(expected, rel=1e-6)


@requires_accountant
@pytest.mark.parametrize(
    ("probability", "round_count", "expected"), [(0.01, 1000, 1.828), (0.1, 200, 9.971)]
)
def test_sampled_epsilon_matches_reference(probability, round_count, expected):
    epsilon = compute_sampled_gaussian_epsilon(probability, 1.0, round_count, 1e-5)
    assert epsilon == pytest.approx(expected, abs=1e-3)


@requires_accountant
def test_result_reports_both_values_of_epsilon():
    settings = {"transform": DPFedAvg(norm=0.01), "participation": 0.1, "rounds": 200}
    metrics = run("gd", **settings).metrics
    assert metrics["epsilon"] == pytest.approx(9.971, abs=1e-3)
    assert metrics["epsilon_unamplified"] == pytest.approx(159.44, abs=0.01)
    assert metrics["delta"] == 1e-5


def test_guarantee_covers_the_rounds_before_a_checkpoint(tmp_path):
    settings = {"transform": "dp-fedavg", "transform.noise_multiplier": 2, "transform.norm": 0.1}
    run("gd", rounds=2, checkpoint=tmp_path / "checkpoint", **settings)
    result = run("gd", rounds=4, checkpoint=tmp_path / "checkpoint", **settings)
    assert result.metrics["epsilon"] == pytest.approx(4.37718)


def test_study_shows_the_guarantee():
    study = sweep("gd", transform=[None, "dp-fedavg"], rounds=1, trials=1, jobs=1)
    assert study.summaries[0].estimate("epsilon") is None
    assert "epsilon" in str(study) and "4.377" in str(study)


def test_run_without_noise_claims_nothing():
    result = run("gd", transform=NO_NOISE, rounds=1)
    assert "epsilon" not in result.metrics and "no privacy guarantee" in result.notes[-1]


class SetupTransform(Transform):
    def get_setup_code(self, task):
        return codes.Float32()


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("local-sgd", {"until": 0.1}, "until= would end the run"),
        ("local-sgd", {"feedback": "ef14"}, "feedback=ef14"),
        ("diana", {}, "feedback=diana"),
        ("local-sgd", {"aggregator": "median"}, "aggregator=median"),
        ("local-sgd", {"aggregator": "normalized-mean"}, "aggregator=normalized-mean"),
        ("local-sgd", {"byzantine": 1}, "byzantine="),
        ("local-sgd", {"transform.then": "dp-fedavg"}, "a second transform"),
        ("local-sgd", {"transform.then": SetupTransform}, "set-up message"),
        ("scaffold", {}, "control variates"),
        ("scaffnew", {}, "control variates"),
        ("marina", {}, "its own rounds"),
        ("powersgd", {}, "its own rounds"),
        ("signsgd", {}, "its own rounds"),
    ],
)
def test_settings_outside_the_guarantee_are_rejected(protocol, settings, message):
    with pytest.raises(InputError, match=message):
        configure(protocol, transform="dp-fedavg", **settings)


def test_missing_accountant_is_reported_only_when_it_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    assert "epsilon" in run("gd", transform="dp-fedavg", rounds=1).metrics
    with pytest.raises(InputError, match=r"pip install \"\.\[dp-accounting\]\""):
        configure("gd", transform="dp-fedavg", participation=0.5)
