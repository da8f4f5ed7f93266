from typing import Literal

import pytest

from simulator import InputError, Settings, configure, run, setting


class ExampleSettings(Settings):
    count: int = setting(3, "how many", least=1)
    rate: float | None = None
    flag: bool = False
    mode: Literal["none", "some"] | None = None
    names: tuple[str, ...] = ()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("count", "1e6", 10**6),
        ("count", 2e3, 2000),
        ("count", "9007199254740993", 2**53 + 1),
        ("rate", "1e-3", 0.001),
        ("rate", "auto", None),
        ("flag", "True", True),
        ("mode", "none", "none"),
        ("names", "a+b c", ("a", "b c")),
    ],
)
def test_text_is_converted_to_declared_type(name, text, value):
    converted = getattr(ExampleSettings.build({name: text}), name)
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(
    ("given", "expected_message"),
    [
        ({"count": "2.5"}, "an integer"),
        ({"count": "0"}, "at least 1"),
        ({"count": "1e999999999"}, "finite"),
        ({"rate": "nan"}, "finite"),
        ({"flag": "maybe"}, "true or false"),
        ({"mode": "all"}, "one of none, some"),
        ({"cuont": 1}, "Did you mean 'count'"),
        ({"count.k": 1}, "name a part"),
    ],
)
def test_invalid_values_are_rejected(given, expected_message):
    with pytest.raises(InputError, match=expected_message):
        ExampleSettings.build(given)


def test_subclass_may_change_a_default_without_an_annotation():
    class DerivedSettings(ExampleSettings):
        count = 7

    assert (DerivedSettings().count, ExampleSettings().count) == (7, 3)
    with pytest.raises(InputError, match="at least 1"):
        DerivedSettings(count=0)


def test_params_are_resolved_and_repeat_the_run():
    first = run("send-sample", n=8, eps=0.25, source="hard")
    assert first.params["source.gamma"] == 0.5
    assert run("send-sample", **first.params).to_dict() == first.to_dict()


def test_changing_a_setting_resolves_its_dependants_again():
    small = configure("send-sample", n=8)
    assert small.changed(n=800).params["players"] > 20 * small.params["players"]
    assert small.changed(eps=0.5).command() == "bittally run send-sample n=8 eps=0.5"
