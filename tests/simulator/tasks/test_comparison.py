import numpy as np
import pytest

from simulator import Coins, InputError, configure


def draw_pair(name="identity-test", trial=0, **settings):
    truth = configure(name, players=2, **settings).create_job(trial=trial).truth
    return truth.probabilities, truth.reference.probabilities


@pytest.mark.parametrize("reference", ["uniform", "zipf", "geometric", "sparse-support"])
@pytest.mark.parametrize("n", [7, 64])
def test_each_case_is_at_its_distance_from_the_reference(reference, n):
    cases = configure("identity-test", n=n, eps=0.3, reference=reference).task.cases()
    assert [case.name for case in cases[:3]] == ["equal", "hard", "sparse"]
    for case in cases:
        p, r = draw_pair(n=n, eps=0.3, reference=reference, **case.settings)
        assert p.min() >= 0
        assert p.sum() == pytest.approx(1)
        assert np.abs(p - r).sum() == pytest.approx(0.3 * (case.name != "equal"), abs=1e-12)


def test_a_point_mass_has_a_sparse_case_but_no_hard_one():
    names = [case.name for case in configure("identity-test", reference=[1.0, 0, 0]).task.cases()]
    assert "sparse" in names
    assert "hard" not in names


def test_geometric_and_sparse_support_by_hand():
    p, r = draw_pair(n=3, source="geometric", reference="sparse-support", **{"source.ratio": 0.5})
    assert p == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    assert sorted(r) == [0, 0.5, 0.5]


def test_only_a_secret_reference_is_drawn_in_each_trial():
    for name, is_fixed in (("identity-test", True), ("closeness-test", False)):
        first, second = (draw_pair(name, trial, reference="dirichlet")[1] for trial in (0, 1))
        assert np.array_equal(first, second) == is_fixed
        assert ("reference" in configure(name).public) == is_fixed


def test_closeness_alternates_the_groups():
    job = configure("closeness-test", source=[1.0, 0], reference=[0, 1.0]).create_job()
    index = np.arange(3, 7)
    data = job.task.deal(job.truth, index, Coins("data").for_players(index))
    assert data["sample"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("source", "reference", "expected_source", "expected_reference"),
    [
        (["c", "a"], {"b": 1, "c": 3}, [0, 0.5, 0.5], [0.25, 0.75, 0]),
        ([1, 2], ["2", "x"], [0.5, 0, 0.5], [0.5, 0.5, 0]),
        ([1, 2, 2, 2], [0.4, 0.6], [0.25, 0.75], [0.4, 0.6]),
        ([0, 2], [0.2, 0.3, 0.5], [0.5, 0, 0.5], [0.2, 0.3, 0.5]),
        ("uniform", {"b": 1, "a": 3}, [0.5, 0.5], [0.75, 0.25]),
    ],
)
def test_symbols_are_aligned(source, reference, expected_source, expected_reference):
    p, r = draw_pair(source=source, reference=reference)
    assert p == pytest.approx(expected_source)
    assert r == pytest.approx(expected_reference)


def test_a_file_of_probabilities_is_not_read_as_observations(tmp_path):
    (path := tmp_path / "reference.csv").write_text("p\n0.7\n0.2\n0.1\n")
    assert draw_pair(reference=path)[1] == pytest.approx([0.7, 0.2, 0.1])
    for last_cell, cause in (("n/a", "line 4.*not a probability"), ("0.05", "add up to 0.95")):
        path.write_text(f"p\n0.7\n0.2\n{last_cell}\n")
        with pytest.raises(InputError, match=cause):
            draw_pair(reference=path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"source": ["a", "b"], "reference": [0.2, 0.3, 0.5]}, "matched by name"),
        ({"source": [0.5, 0.5], "reference": [0.2, 0.3, 0.5]}, "sizes must be equal"),
        ({"reference": [0.5, 0.5], "n": 3}, "sizes must be equal"),
        ({"reference": "penguins"}, "reference.column="),
        ({"source": "alice", "source.deal": True}, "independent samples"),
        ({"reference": [1.0, 0], "source": "hard"}, "use source=sparse"),
        ({"n": 1}, "at least 2"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(InputError, match=cause):
        draw_pair(**settings)
