"""The federated methods on a network with a convolution, dropout and batch norm."""

import numpy as np
import pytest

from simulator import InputError, configure, run

torch = pytest.importorskip("torch")

# The trainable tensors have 8·9, 8, 8, 8, 3·32 and 3 numbers, and the buffers 2·8 + 1.
PARAMETER_COUNT, BUFFER_COUNT = 195, 17


class Network(torch.nn.Sequential):
    def __init__(self):
        super().__init__(
            torch.nn.Unflatten(1, (1, 4, 4)),
            torch.nn.Conv2d(1, 8, 3),
            torch.nn.BatchNorm2d(8),
            torch.nn.Flatten(),
            torch.nn.Dropout(0.1),
            torch.nn.Linear(32, 3),
        )


@pytest.fixture(scope="module")
def problem():
    generator, labels = np.random.default_rng(0), np.arange(60) % 3
    features = generator.normal(size=(3, 16))[labels] + 0.3 * generator.normal(size=(60, 16))
    return {"data": (features, labels), "loss": "softmax", "model": Network, "players": 3}


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("protocol", "settings", "last_round_bits"),
    [
        ("powersgd", {}, 32 * (2 * (8 + 9) + 2 * (3 + 32) + 27)),
        ("signsgd", {}, PARAMETER_COUNT),
        ("locodl", {"probability": 0.5}, 9 * PARAMETER_COUNT),
        (
            "marina",
            {"compressor": "natural", "probability": 1e-9, "step": 0.1},
            9 * PARAMETER_COUNT,
        ),
        ("gd", {"compressor": "sign", "layerwise": True}, PARAMETER_COUNT + 6 * 32),
    ],
)
def test_method_trains_and_counts_the_buffers(problem, protocol, settings, last_round_bits):
    result = run(protocol, rounds=10, **problem, **settings)
    assert result.metrics["accuracy"] > 0.9
    assert result.ledger.by_round("up")[-1] == 3 * (last_round_bits + 32 * BUFFER_COUNT)


def test_signsgd_default_step_follows_the_nominal_smoothness(problem):
    gd_step, step = (run(name, rounds=1, **problem).resolved["step"] for name in ("gd", "signsgd"))
    smoothness = 1.5 / gd_step
    assert step == pytest.approx((0.02 * smoothness * PARAMETER_COUNT) ** -0.5)


def test_fednl_rejects_a_network():
    with pytest.raises(InputError, match="fednl needs Hessians"):
        configure("fednl", model="mlp")


def test_dp_fedavg_rejects_buffers(problem):
    with pytest.raises(InputError, match="Use GroupNorm or LayerNorm"):
        configure("local-sgd", transform="dp-fedavg", **problem)


def test_dp_fedavg_sends_no_statistics_for_a_network():
    result = run("gd", model="mlp", transform="dp-fedavg", rounds=1)
    assert result.ledger.by_round("up")[0] == 0
