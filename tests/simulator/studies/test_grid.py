import pytest

from protocols.learning.send_sample import SendSample
from simulator import InputError, configure
from simulator.studies.grid import expand_grid


class Small(SendSample):
    defaults = {"n": 16, "eps": 0.25, "players": 7, "channel": "broadcast"}  # noqa: RUF012


def get_param_values(experiments, *names):
    return [tuple(e.params.get(name) for name in names) for e in experiments]


def test_protocols_named_together_get_one_problem_and_keep_their_own_resources():
    experiments = expand_grid([Small, "send-sample", "multiset"], {"eps": 0.5})
    assert get_param_values(experiments, "n", "eps") == [(16, 0.5)] * 3
    assert get_param_values(experiments, "channel", "samples_per_player") == [
        ("broadcast", 1),
        ("private", 1),
        ("private", 256),
    ]
    assert experiments[0].params["players"] == 7 != experiments[1].params["players"]
    assert get_param_values(expand_grid(["gd", "least-squares"], {}), "loss") == [("squared",)] * 2


def test_conflicting_defaults_require_explicit_setting():
    class Large(SendSample):
        defaults = {"n": 64}  # noqa: RUF012

    with pytest.raises(InputError, match="n=16 and n=64"):
        expand_grid([Small, Large], {})
    assert get_param_values(expand_grid([Small, Large], {"n": 8}), "n") == [(8,), (8,)]


def test_misspelt_default_is_rejected():
    class Typo(SendSample):
        defaults = {"epss": 0.5}  # noqa: RUF012

    with pytest.raises(InputError, match=r"'epss' in Typo\.defaults\. Did you mean 'eps'"):
        configure(Typo)


def test_a_parts_setting_goes_to_the_parts_that_declare_it():
    experiments = expand_grid("gd", {"compressor": ["top-k", "sign"], "compressor.k": [2, 3]})
    assert get_param_values(experiments, "compressor", "compressor.k") == [
        ("top-k", 2),
        ("top-k", 3),
        ("sign", None),
    ]
    assert get_param_values(expand_grid(["gd", "ef21"], {"compressor.k": 4}), "compressor.k") == [
        (None,),
        (4,),
    ]
    with pytest.raises(InputError, match=r"compressor\.k"):
        expand_grid("gd", {"compressor": ["natural", "sign"], "compressor.k": 2})
