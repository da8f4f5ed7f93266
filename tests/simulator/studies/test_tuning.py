"""`sweep(tune=...)`, and what a sweep keeps of a diverged trial."""

import tracemalloc

import numpy as np
import pytest

from simulator import InputError, Study, sweep
from simulator.studies import trial_execution, tuning

# F(w, b) = ½((w − 1)² + b²), so a step s multiplies the error by 1 − s, and the default is 1.5.
LINE = {"data": (np.array([1.0, -1.0]), np.array([1.0, -1.0])), "loss": "squared", "l2": 0}
SETTINGS = LINE | {"players": 1, "precondition": "none", "jobs": 1, "trials": 2}


@pytest.mark.parametrize("stop", [{"until": 1e-6}, {"rounds": 5}, {"rounds": 60}])
def test_best_multiplier_is_reported_alone(stop):
    study = sweep(["gd", "one-shot"], tune="step_multiplier", **stop, **SETTINGS)
    [record] = study.tunings
    assert (record.protocol, record.best, record.at_edge) == ("gd", 0.5, False)
    assert [s.experiment.params.get("step_multiplier") for s in study.summaries] == [0.5, None]
    assert [trial.error for trial in study.trials] == [None] * 4
    assert "step_multiplier=0.5" in repr(study)


def test_best_value_at_the_edge_is_flagged():
    study = sweep("gd", tune="step", step=[0.001, 0.004, 0.016], until=0.01, **SETTINGS)
    [record] = study.tunings
    assert (record.best, record.at_edge) == (0.016, True)
    # 0.984^(2t)/2 ≤ 0.01 first holds at t = 122; a round takes 128 bits and the size 3.
    assert record.scores == [None, None, 122 * 128 + 3]
    assert "edge of the grid" in record.text


def test_tuning_uses_other_trials_and_is_stored(tmp_path, monkeypatch):
    trial_indices, run = [], trial_execution.run

    def record_trial(experiment, **options):
        trial_indices.append(options["trial"])
        return run(experiment, **options)

    monkeypatch.setattr(trial_execution, "run", record_trial)
    settings = SETTINGS | {"tune": "step", "step": [0.1, 1], "rounds": 2, "out": tmp_path / "s.db"}
    first = sweep("gd", **settings)
    offset = tuning.FIRST_TUNING_TRIAL
    assert trial_indices == [offset, offset + 1, offset, offset + 1, 0, 1]
    assert sweep("gd", **settings).tunings == first.tunings == Study.open(settings["out"]).tunings
    assert len(trial_indices) == 6
    assert "step=0.1,1.0" in first.commands[0]
    assert "--tune step" in first.commands[0]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"tune": "step"}, "needs its candidate values"),
        ({"tune": "step", "step": 0.1}, "two or more values"),
        ({"tune": "step_multiplier", "tune_by": "round"}, "Did you mean 'rounds'"),
    ],
)
def test_invalid_tuning_is_rejected(settings, reason):
    with pytest.raises(InputError, match=reason):
        sweep("gd", rounds=1, **SETTINGS, **settings)


def test_diverged_trial_keeps_its_curve(tmp_path):
    sweep("gd", step=11, out=tmp_path / "s.db", **SETTINGS)
    trial = Study.open(tmp_path / "s.db").trials[0]
    assert "diverged" in trial.error
    assert trial.curves["gap"][:2] == pytest.approx([50, 5000])


def test_requests_are_streamed():
    class StopSweepError(Exception):
        pass

    def stop_sweep(done_count, total_count):
        assert total_count == 10**7
        raise StopSweepError(tracemalloc.get_traced_memory()[1])

    sweep("gd", rounds=1, **SETTINGS)
    tracemalloc.start()
    try:
        with pytest.raises(StopSweepError) as caught:
            sweep("gd", rounds=1, progress=stop_sweep, **SETTINGS | {"trials": 10**7})
    finally:
        tracemalloc.stop()
    assert caught.value.args[0] < 10**7  # Less than a byte per trial.
