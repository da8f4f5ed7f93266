"""Layout and drawing, on records whose values are written by hand."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from simulator import InputError
from simulator.figures.chart import Values
from simulator.reporting.charts import build_chart, plot_records
from simulator.reporting.layout import resolve_layout
from simulator.reporting.records import Record, format_value


def make_columns(**columns):
    return {name: Values.from_arrays(values) for name, values in columns.items()}


def make_record(protocol, loss=1.0, bits=100, fields=None, **settings):
    defaults = {"final": make_columns(loss=loss, bits=bits), "headline": "loss"}
    return Record({"protocol": protocol, **settings}, list(settings), **defaults | (fields or {}))


def make_curve(losses, seconds_per_round=1):
    rounds = np.arange(1, len(losses) + 1)
    return make_columns(
        round=rounds, bits=8 * rounds, seconds=seconds_per_round * rounds, loss=losses
    )


def get_chart(records, **options):
    return build_chart(records, resolve_layout(records, options))


def get_lines(panel):
    return {
        line.series.label: (line.x.center.tolist(), line.y.center.tolist()) for line in panel.lines
    }


def test_a_protocol_without_the_varied_setting_is_a_horizontal_line():
    records = [make_record("baseline", 0.5), make_record("a", 3, k=2), make_record("a", 4, k=1)]
    axes = plot_records(records, None, {}).axes[0]
    baseline, varied = axes.lines
    assert baseline.get_xydata().tolist() == [[limit, 0.5] for limit in axes.get_xlim()]
    assert varied.get_xydata().tolist() == [[1, 4], [2, 3]]


def test_a_protocol_without_the_facet_setting_is_in_every_panel():
    records = [make_record("baseline"), make_record("a", 3, k=1), make_record("a", 4, k=2)]
    panels = get_chart(records, x="bits", facet="k").panels
    assert [panel.title for panel in panels] == ["k=1", "k=2"]
    assert [get_lines(panel) for panel in panels] == [
        {"baseline": ([100], [1]), "a": ([100], [loss])} for loss in (3, 4)
    ]


def test_points_are_joined_in_the_order_of_the_setting_with_most_values():
    records = [
        make_record("a", loss=k + m, bits=10 * m - k, k=k, m=m) for k in (4, 1, 2) for m in (1, 2)
    ]
    chart = get_chart(records, x="bits")
    assert get_lines(chart.panels[0]) == {
        "a m=1": ([9, 8, 6], [2, 3, 5]),
        "a m=2": ([19, 18, 16], [3, 4, 6]),
    }
    assert chart.title == "k=1…4"
    joined_along_m = get_lines(get_chart(records, x="bits", by="k").panels[0])
    assert joined_along_m["a k=4"] == ([6, 16], [5, 6])


def test_by_selects_the_colour_and_other_settings_the_marker():
    records = [make_record(p, k=k, mode=mode) for p in "ab" for mode in "uv" for k in (1, 2)]
    series = get_chart(records, x="k", by="mode").series
    assert [(s.label, s.color_index, s.variant_index) for s in series] == [
        ("a mode=u", 0, 0),
        ("a mode=v", 1, 0),
        ("b mode=u", 0, 1),
        ("b mode=v", 1, 1),
    ]


@pytest.mark.parametrize("series_count", [9, 13, 40])
def test_no_colour_repeats(series_count):
    records = [make_record(f"p{index}", loss=index) for index in range(series_count)]
    lines = plot_records(records, None, {}).axes[0].lines
    assert len({line.get_color() for line in lines}) == series_count


def test_a_large_study_draws_every_series_and_lists_colours_only():
    records = [make_record(p, mode=str(index)) for p in "ab" for index in range(30)]
    chart = get_chart(records, x="bits")
    assert len(chart.panels[0].lines) == 60
    assert [series.label for series in chart.series] == ["a", "b"]


def test_coincident_series_do_not_cover_each_other():
    records = [make_record(protocol, loss=k, k=k) for protocol in "abc" for k in (1, 2)]
    lines = plot_records(records, None, {}).axes[0].lines
    assert [line.is_dashed() for line in lines] == [False, True, True]
    assert len({line.get_markersize() for line in lines}) == 3
    assert {line.get_markerfacecolor() for line in lines} == {"none"}


def test_facets_have_their_own_x_range_and_one_y_range():
    records = [
        make_record("a", fields={"curve": make_curve([loss, 1], seconds)}, bandwidth=bandwidth)
        for loss, seconds, bandwidth in ((3, 1, 1e9), (4, 1000, 1e5))
    ]
    fast, slow = plot_records(records, None, {"x": "seconds", "facet": "bandwidth"}).axes
    assert (fast.get_title(), slow.get_title()) == ("bandwidth=1e9", "bandwidth=1e5")
    assert fast.get_xlim()[1] < 3 and slow.get_xlim()[0] > 900
    assert fast.get_ylim() == slow.get_ylim()


def test_a_diverged_curve_ends_in_a_cross_and_does_not_flatten_the_others():
    diverged = {"final": {}, "diverged_curves": [make_curve([1, 10, 1e100, 1e300])]}
    records = [
        make_record("a", fields={"curve": make_curve([1, 0.1, 0.01])}),
        make_record("b", fields=diverged),
    ]
    axes = plot_records(records, None, {"x": "round"}).axes[0]
    top = axes.get_ylim()[1]
    assert 10 < top < 100 and axes.lines[1].get_marker() == "x"
    assert axes.lines[1].get_xydata().tolist() == [[1, 1], [2, 10], [3, top]]


def test_final_values_of_curves_can_be_plotted():
    records = [make_record("a", 0.5, 16, {"curve": make_curve([1, 0.5])})]
    assert get_lines(get_chart(records, x="bits_total").panels[0]) == {"a": ([8, 16], [1, 0.5])}
    assert get_lines(get_chart(records, x="bits", y="final_loss").panels[0]) == {"a": ([16], [0.5])}


def test_a_result_without_the_quantity_is_named_in_the_legend():
    other = make_record("b", fields={"final": make_columns(error=1, bits=1), "headline": "error"})
    labels = [series.label for series in get_chart([make_record("a"), other], y="loss").series]
    assert labels == ["a", "b (has no loss)"]


def test_zero_is_visible_on_a_logarithmic_axis():
    records = [make_record("a", fields={"curve": make_curve([1, 1e-6, 0])})]
    axes = plot_records(records, None, {"x": "round"}).axes[0]
    assert axes.get_yscale() == "log" and "0 is drawn" in axes.get_ylabel()
    assert axes.get_ylim()[0] < axes.lines[0].get_ydata()[-1] < 1e-6


def test_plots_accumulate_on_one_axes():
    figure = Figure()
    axes = figure.subplots()
    for protocol, losses in (("long", [8, 4, 2, 1]), ("short", [3, 2])):
        records = [make_record(protocol, fields={"curve": make_curve(losses)})]
        assert plot_records(records, None, {"ax": axes}) is figure
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["long", "short"]
    assert axes.lines[0].get_color() != axes.lines[1].get_color()
    assert axes.get_xlim()[1] > 32 and axes.get_ylim()[1] > 8


def test_each_panel_takes_one_of_several_axes():
    records = [make_record("a", loss=k, k=k) for k in (1, 2)]
    axes_array = Figure().subplots(1, 2)
    plot_records(records, None, {"x": "bits", "facet": "k", "ax": axes_array})
    assert [axes.lines[0].get_ydata().tolist() for axes in axes_array] == [[1], [2]]
    with pytest.raises(InputError, match="2 panels, but ax has 1"):
        plot_records(records, None, {"x": "bits", "facet": "k", "ax": axes_array[0]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "bit"}, "x='bit'.*bits, k, loss, protocol"),
        ({"y": "k"}, "y='k'.*bits, loss"),
        ({"by": "loss"}, "by='loss' is not a setting.*protocol, k"),
        ({"facet": "k"}, "panels; the limit is 48"),
        ({"x": 3}, "a name or a list"),
        ({"ax": "left"}, "Matplotlib Axes"),
        ({"facets": "k"}, "Did you mean 'facet'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        plot_records([make_record("a", k=k) for k in range(49)], None, options)


def test_setting_values_are_compact():
    values = [1e9, 1.5e-4, 0.25, 2.0, 100_000, None, True, float("inf")]
    expected = ["1e9", "1.5e-4", "0.25", "2", "100000", "auto", "true", "inf"]
    assert list(map(format_value, values)) == expected
