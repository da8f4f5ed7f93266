import numpy as np
import pytest

from simulator import InputError, Protocol, RunError, configure, run
from simulator.tasks.learning import compute_required_samples


def make_constant_protocol(value, task_name):
    class Fixed(Protocol):
        task = task_name

        def referee(self, task, players):
            return value

    return Fixed


def test_learning_scores_by_hand():
    result = run(make_constant_protocol([0.5, 0.5, 0, 0], "learning"), n=4)
    assert list(result.metrics.items()) == [("l1_error", 1), ("l2_squared_error", 0.25)]
    assert result.succeeded is False
    assert run(make_constant_protocol([0.5, 0.5, 0, 0], "learning"), n=4, eps=1).succeeded


@pytest.mark.parametrize(
    ("answer", "task"), [([1, 0], "learning"), ("far", "learning"), (True, "testing")]
)
def test_an_answer_of_the_wrong_form_fails_the_run(answer, task):
    with pytest.raises(RunError, match=r"Expected 4 probabilities|must answer"):
        run(make_constant_protocol(answer, task), n=4)


def test_view_excludes_source_settings():
    public = configure("send-sample", source="alice").public
    assert set(public) == {"n", "eps", "delta", "players", "samples_per_player"}


def test_blocks_hold_a_bounded_number_of_samples():
    sizes = [
        configure("send-sample", players=10**9, samples_per_player=s).task.block_size()
        for s in (1, 64, 10**6)
    ]
    assert sizes == [2**18, 2**12, 1]


@pytest.mark.statistical
@pytest.mark.parametrize("n", [2, 5, 64, 1024])
def test_the_planned_samples_fail_about_delta_of_the_time(n):
    m, trials = round(compute_required_samples(n, 0.1, 0.05)), 2000
    counts = np.random.default_rng(0).multinomial(m, np.full(n, 1 / n), trials)
    failures = (np.abs(counts / m - 1 / n).sum(axis=1) > 0.1).mean()
    assert failures == pytest.approx(0.05, abs=0.02)  # Four standard errors.


@pytest.mark.parametrize(
    ("source", "correct_answers"),
    [
        ("uniform", {"uniform"}),
        ("hard", {"far"}),
        ("zipf", {"far"}),
        ([0.51, 0.49], {"uniform", "far"}),
    ],
)
def test_testing_scores_each_answer(source, correct_answers):
    for answer in ("uniform", "far"):
        result = run(make_constant_protocol(answer, "testing"), source=source)
        assert result.metrics["correct"] == result.succeeded == (answer in correct_answers)
        assert any("Either answer" in note for note in result.notes) == (len(correct_answers) == 2)


@pytest.mark.parametrize("settings", [{"n": 1}, {"source": "hard", "eps": 1.5}, {"alpha": 0}])
def test_impossible_tests_are_rejected(settings):
    with pytest.raises(InputError):
        configure("collision-test", **settings)


def test_each_case_has_its_own_level():
    testing = configure("collision-test", alpha=0.01, beta=0.2).task.cases()
    levels = {(case.settings["source"], case.delta) for case in testing}
    assert levels == {("uniform", 0.01), ("hard", 0.2), ("sparse", 0.2)}
    learning = configure("send-sample", delta=0.1).task.cases()
    assert {c.name: c.delta for c in learning} == dict.fromkeys(
        ("uniform", "zipf", "hard", "dirichlet"), 0.1
    )


@pytest.mark.parametrize("protocol", ["send-sample", "collision-test"])
def test_plots_show_symbols_as_plain_text(protocol, tmp_path):
    figure = run(protocol, source=["$^$", "b", "b"]).plot(tmp_path / "figure.svg")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["b", r"\$^\$"]
