"""The hints in errors about an unknown setting or name."""

import pytest

from simulator import InputError, configure


@pytest.mark.parametrize(
    ("protocol", "settings", "expected_hint"),
    [
        ("gd", {"compressor": "trellis", "bits": 2}, "'compressor.bits'"),
        ("compressed-mean", {"bits": 2}, "'compressor.bits'"),
        ("gd", {"compressor": "top-k", "downlink": "rand-k", "k": 2}, "'compressor.k' or 'down"),
        ("gd", {"transform": "dp-fedavg", "noise_multiplier": 2}, "'transform.noise_multiplier'"),
        ("gd", {"compressor": "sign", "bits": 2}, "'max_bits'"),
    ],
)
def test_setting_of_a_selected_part_is_suggested_with_its_prefix(protocol, settings, expected_hint):
    with pytest.raises(InputError, match=f"Did you mean {expected_hint}"):
        configure(protocol, **settings)


def test_name_of_another_kind_is_identified():
    with pytest.raises(InputError, match="belongs to the protocols"):
        configure("gd", compressor="powersgd")
    with pytest.raises(InputError, match="belongs to the transforms"):
        configure("dp-fedavg")
