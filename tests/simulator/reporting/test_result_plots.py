"""Figures of real runs, studies and costs, from Python and from the command line."""

import base64
import dataclasses
import math
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from simulator import InputError, Study, cost, plot_runs, run, sweep
from simulator.figures import style
from simulator.studies import report
from simulator.tasks.learning import Learning
from simulator.theory.learning_bounds import compute_min_bits_for_mean_error

BOUND_LABEL = "proven lower bound, one sample per player"


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def get_points(axes, label):
    (line,) = [line for line in axes.lines if line.get_label() == label]
    return line.get_xydata()


@pytest.fixture
def saved_figures(monkeypatch):
    """Collects the figures that commands save, without rendering them."""
    figures = []
    monkeypatch.setattr(style, "save_figure", lambda figure, path: figures.append(figure))
    return figures


def test_a_metric_called_error_is_summarised_and_drawn():
    study = sweep("collision-test", n=[16, 64], trials=4, jobs=1)
    errors = [trial.metrics["error"] for trial in study.trials if trial.experiment == 1]
    assert study.summaries[0].estimate("error").mean == np.mean(errors)
    assert study.plot().axes[0].lines[0].get_ydata()[0] == np.mean(errors)


@pytest.mark.parametrize("x", ["bits", "bits_down_per_player", "gradient_evaluations", "seconds"])
def test_any_metric_is_drawn_against_any_resource(x):
    result = run("gd", rounds=4, curve=True)
    expected = np.column_stack([result.curves()[name] for name in (x, "gradient_norm_squared")])
    for source in (result, sweep("gd", rounds=4, trials=1, jobs=1)):
        (axes,) = source.plot(x=x, y="gradient_norm_squared").axes
        assert get_points(axes, "gd") == pytest.approx(expected)


def test_a_one_round_protocol_is_a_point_and_its_missed_target_is_marked():
    results = [run(name, split="sorted", until=1e-6) for name in ("lbfgs", "one-shot")]
    assert [result.succeeded for result in results] == [True, False]
    study = sweep(["lbfgs", "one-shot"], split="sorted", until=1e-6, trials=1, jobs=1)
    for figure in (plot_runs(results), study.plot()):
        assert get_legend_labels(figure) == ["lbfgs", "one-shot (missed the target)"]
        point = figure.axes[0].lines[1].get_xydata().tolist()
        assert point == [[results[1].bits.total, results[1].metrics["gap"]]]


def test_a_run_without_a_curve_says_how_to_get_one():
    assert "curve=True" in get_legend_labels(run("gd", rounds=2).plot())[0]


def test_trials_of_different_lengths_are_averaged_geometrically():
    study = sweep("gd", rounds=2, trials=2, jobs=1)
    trials = [
        dataclasses.replace(
            trial, curves={"round": np.arange(1, len(gaps) + 1), "value": np.array(gaps)}
        )
        for trial, gaps in zip(study.trials, ([1.0, 0.04], [4.0, 1.0, 0.01]), strict=True)
    ]
    figure = dataclasses.replace(study, trials=trials).plot(x="round")
    expected = np.array([[1, 2], [2, 0.2], [2.5, 0.02]])
    assert get_points(figure.axes[0], "gd") == pytest.approx(expected)
    assert "geometric means of 2 trials" in figure.get_suptitle()


def test_a_tuned_setting_is_a_label_and_not_an_axis(tmp_path):
    # The best step is about 1/L, so it is smaller with the larger l2.
    options = {"l2": [0.01, 4], "step": [0.1, 1], "rounds": 3, "trials": 1, "jobs": 1}
    options["precondition"] = "none"
    study = sweep("gd", tune="step", out=tmp_path / "study.db", **options)
    expected = ["gd l2=0.01 (tuned step=1)", "gd l2=4 (tuned step=0.1)"]
    assert get_legend_labels(study.plot(x="round")) == expected
    assert get_legend_labels(study.plot(x="l2")) == ["gd (tuned step=1,0.1)"]
    # The same file can also hold a sweep of that setting.
    sweep("gd", out=tmp_path / "study.db", **options)
    swept = Study.open(tmp_path / "study.db").plot(x="l2")
    assert sorted(label.split(" (")[0] for label in get_legend_labels(swept)) == [
        "gd step=0.1",
        "gd step=1",
    ]


def test_a_report_shows_tunings_and_modelled_time(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "draw_report_figures", lambda *arguments: [])
    study = sweep("gd", tune="step", step=[0.1, 1], rounds=3, trials=1, jobs=1)
    study.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert study.tunings[0].text in page and "<th>modelled_seconds</th>" in page


@pytest.mark.parametrize("n", [2, 4, 16, 256])
def test_the_mean_error_bound_is_just_below_what_frequencies_need(n):
    # The mean absolute deviation of a normal variable gives the error on the uniform source.
    sample_count = 10**5 * n
    bits = compute_min_bits_for_mean_error(n, math.sqrt(2 * (n - 1) / (math.pi * sample_count)))
    assert 0.8 < bits / (sample_count * math.log2(n)) < 1


def test_the_bound_is_a_curve_of_error_against_bits_for_each_n():
    study = sweep("send-sample", n=[64, 256], players=[2000, 8000], trials=3, jobs=1)
    figure = study.plot(x="bits")
    assert [axes.get_title() for axes in figure.axes] == ["n=64", "n=256"]
    for axes, n in zip(figure.axes, (64, 256), strict=True):
        bits, errors = get_points(axes, BOUND_LABEL).T
        assert bits == pytest.approx([compute_min_bits_for_mean_error(n, e) for e in errors])
        used_bits, measured_errors = get_points(axes, "send-sample").T
        assert (np.interp(measured_errors, errors, bits) < used_bits).all()


def test_the_bound_for_eps_is_not_drawn_over_runs_with_larger_errors():
    assert BOUND_LABEL in get_legend_labels(
        sweep("send-sample", n=[16, 64], trials=2, jobs=1).plot()
    )
    too_few_players = sweep("send-sample", n=[16, 64], players=20, trials=2, jobs=1)
    assert get_legend_labels(too_few_players.plot()) == ["send-sample"]


class LargestProbability(Learning):
    def score(self, truth, answer):
        return {"l1_error": abs(max(answer) - truth.probabilities.max())}


def test_another_task_gets_no_curves_of_learning():
    settings = {"task": LargestProbability, "n": [4, 8], "source": "uniform", "jobs": 1}
    study = sweep("send-sample", trials=2, **settings)
    costs = cost("send-sample", trials=10, **settings)
    for figure in (study.plot(), study.plot(x="bits"), costs.plot()):
        assert get_legend_labels(figure) == ["send-sample"]


def test_costs_are_drawn_with_the_bound_and_the_reason_for_being_below_it():
    costs = cost(["send-sample", "multiset"], n=[8, 16], source="uniform", jobs=1, trials=10)
    figure = costs.plot()
    labels = get_legend_labels(figure)
    assert labels[1:3] == ["multiset (below the bound: several samples per player)", BOUND_LABEL]
    assert get_points(figure.axes[0], BOUND_LABEL)[1].tolist() == [16, 3418]
    players = get_points(costs.plot(y="players").axes[0], "send-sample")
    assert players.tolist() == [[8, costs[0].players], [16, costs[1].players]]


def test_costs_without_an_axis_are_in_order_of_bits():
    costs = cost(["gd", "quantized-lbfgs"], until=1e-2, trials=10, jobs=1)
    names = [label.get_text() for label in costs.plot().axes[0].get_xticklabels()]
    assert names == ["quantized-lbfgs", "gd"]
    assert "quantized-lbfgs sent the fewest bits" in repr(costs)


class TwoPanels(Learning):
    def plot(self, figure, truth, output):
        for axes, values in zip(figure.subplots(1, 2), (truth.probabilities, output), strict=True):
            axes.plot(values)
        return True


def test_a_tasks_plot_is_drawn_in_the_area_of_ax():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert run("send-sample", n=4).plot(ax=left) is figure
    assert left.get_ylabel() == "probability" and left.get_legend() and not figure.legends
    run("send-sample", n=4, task=TwoPanels).plot(ax=right)
    assert [len(axes.lines) for axes in figure.subfigs[0].axes] == [1, 1]
    assert len(run("send-sample", n=4, task=TwoPanels).plot().axes) == 2


@pytest.mark.parametrize(
    "command",
    [
        "run send-sample grouping n=4",
        "sweep send-sample grouping n=4 --trials 1 --jobs 1",
        "cost send-sample grouping n=4 eps=0.5 source=uniform --trials 10 --jobs 1",
    ],
)
def test_commands_share_the_layout_flags(command, cli, saved_figures):
    assert cli(f"{command} --plot f.png --x n --y bits --by n --facet protocol").status == 0
    panels = [(a.get_title(), a.get_xlabel()) for a in saved_figures[0].axes]
    assert panels == [("send-sample", "n"), ("grouping", "n")]
    rejected = cli(f"{command} --y bits")
    assert rejected.status == 2 and "requires --plot" in rejected.err and not rejected.out


def test_a_report_starts_with_the_requested_figure(cli, tmp_path):
    assert cli("sweep send-sample n=4 --trials 1 --jobs 1").status == 0
    assert cli("report study.db --x seconds --y succeeded").status == 0
    images = re.findall(r"base64,([^\"]+)", (tmp_path / "study.html").read_text("utf-8"))
    assert [b"success rate" in base64.b64decode(image) for image in images] == [True, False]
    assert cli("report study.db --facet nothing").status == 2
    with pytest.raises(InputError, match="got ax"):
        Study.open("study.db").report("study.html", ax=Figure().subplots())


@pytest.mark.parametrize("command", ["run", "sweep --trials 1 --jobs 1"])
def test_a_diverged_run_is_drawn_and_marked(command, cli, saved_figures):
    finished = cli(f"{command} gd least-squares data=longley step=1 --plot f.png --x round")
    assert finished.status == 1 and "diverged" in finished.err
    assert get_legend_labels(saved_figures[0])[:2] == ["gd step=1 (diverged)", "least-squares"]
    line = saved_figures[0].axes[0].lines[0]
    assert line.get_marker() == "x" and line.get_ydata()[-1] > line.get_ydata()[0]


def test_every_axis_has_at_least_two_numbers():
    for axes in run("gd", rounds=3, curve=True).plot().axes:
        for limits, ticks in (
            (axes.get_xlim(), axes.get_xticks()),
            (axes.get_ylim(), axes.get_yticks()),
        ):
            assert sum(limits[0] <= tick <= limits[1] for tick in ticks) >= 2
