"""`device=cuda`. Without a GPU these are skipped, and other tests cover `batch_players=true`."""

from pathlib import Path

import numpy as np
import pytest

from simulator import RayEngine, run
from simulator.tasks.optimization import CNN, MLP

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODULES = Path(__file__).with_name("user_modules.py")


@pytest.fixture
def settings(images):
    return {"data": images, "loss": "softmax", "players": 4, "split": "dirichlet", "rounds": 3}


@pytest.mark.parametrize("batch_players", [True, False])
@pytest.mark.parametrize("model", [MLP(), CNN(batch_norm=True), f"{MODULES}:RunningMean"])
def test_gpu_agrees_with_cpu_up_to_rounding(model, batch_players, settings):
    settings |= {"model": model, "local_epochs": 2, "batch": 4, "step": 0.01, "local_momentum": 0.5}
    expected = run("scaffold", **settings)
    actual = run("scaffold", device="cuda", batch_players=batch_players, **settings)
    assert actual.bits == expected.bits and not any("vmap" in note for note in actual.notes)
    for name, array in expected.output["state_dict"].items():
        np.testing.assert_allclose(actual.output["state_dict"][name], array, atol=1e-3)


@pytest.mark.ray
def test_gpu_run_with_dropout_is_repeatable_and_identical_on_ray(settings):
    settings |= {"model": f"{MODULES}:Net", "device": "cuda", "batch": 4, "blocks": 2}
    generator_state, expected = torch.cuda.get_rng_state(), run("local-sgd", **settings)
    assert torch.equal(torch.cuda.get_rng_state(), generator_state)
    with RayEngine(2) as ray_engine:
        for engine in (None, ray_engine):
            np.testing.assert_equal(
                run("local-sgd", engine=engine, **settings).output, expected.output
            )
