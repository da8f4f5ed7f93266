"""`model=`: its inputs and outputs, seeds, buffers, metrics and errors."""

import copy
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from simulator import InputError, RayEngine, check, configure, replay, run, sweep
from simulator.engines.checkpoint import Checkpoint
from simulator.tasks.optimization import MLP, create_trained_module

torch = pytest.importorskip("torch")
nn = torch.nn
MODULES = Path(__file__).with_name("user_modules.py")
SMALL_MLP = MLP(hidden=(4,), dropout=0.2, batch_norm=True)


@pytest.fixture
def settings(images):
    return {"data": images, "loss": "softmax", "model": f"{MODULES}:Net", "players": 3}


@pytest.mark.statistical
def test_defaults_train_digits():
    settings = {"players": 5, "split": "dirichlet", "holdout": 0.2, "rounds": 25}
    assert run("local-sgd", data="digits", model="mlp", **settings).metrics["test_accuracy"] > 0.9


def test_instance_is_unchanged_and_accepts_the_trained_weights(images):
    module = nn.Sequential(nn.Flatten(), nn.Linear(144, 3), nn.BatchNorm1d(3)).double().eval()
    initial_state = copy.deepcopy(module.state_dict())
    result = run("local-sgd", data=images, model=module, players=2, rounds=3)
    torch.testing.assert_close(module.state_dict(), initial_state, rtol=0, atol=0)
    assert not module.training and module[1].weight.grad is None
    module.load_state_dict(create_trained_module(result).state_dict())
    loss = nn.functional.cross_entropy(module(torch.tensor(images[0])), torch.tensor(images[1]))
    assert loss.item() == pytest.approx(result.metrics["objective"], rel=1e-5)
    assert result.metrics["accuracy"] > 0.9


def test_seed_alone_decides_the_result_and_global_state_is_restored(settings):
    def train(seed):
        return run("local-sgd", seed=seed, rounds=1, local_steps=2, **settings)

    first = train(0)
    torch.set_num_threads(2)
    generator_state = torch.manual_seed(5).get_state()
    with torch.no_grad():
        assert train(0).to_dict() == first.to_dict()
    assert torch.equal(torch.get_rng_state(), generator_state) and torch.get_num_threads() == 2
    assert not np.array_equal(train(1).truth.pool.start, first.truth.pool.start)


def test_dropout_masks_differ_between_players_and_rounds():
    module = nn.Sequential(nn.Dropout(0.5), nn.Linear(400, 1, bias=False))
    nn.init.zeros_(module[1].weight)
    data = np.ones((2, 400)), np.full(2, 1.0)
    result = run("gd", data=data, model=module, players=2, step=1e-7, rounds=2)
    # Each time that an input is kept, its weight grows by step · 2 · ½.
    kept_counts = np.rint(result.output["state_dict"]["1.weight"] / 1e-7)
    assert np.unique(kept_counts).tolist() == [0, 1, 2, 3, 4]


def test_buffers_are_counted_beside_the_compressed_update():
    settings = {"data": "iris", "players": 3, "step": 0.1, "precondition": "none"}
    result = run("gd", model=SMALL_MLP, compressor="sign", rounds=2, **settings)
    d, buffer_count = (4 * 4 + 4) + 2 * 4 + (4 * 3 + 3), 4 + 4 + 1
    assert result.ledger.by_round("up", 2)[1:].tolist() == [3 * (32 + d + 32 * buffer_count)] * 2
    assert result.bits.down == 2 * 3 * 32 * (d + buffer_count)


def test_batch_norm_raises_the_default_step_only_for_batches_of_several_rows():
    class UnusedBatchNorm(nn.Linear):
        def forward(self, rows):
            self.batch_norm(rows)
            return super().forward(rows)

    def get_default_step(batch_norm, batch):
        module = UnusedBatchNorm(2, 1)
        module.batch_norm = batch_norm
        nn.init.zeros_(module.weight)
        nn.init.zeros_(module.bias)
        data = np.ones((8, 2)), np.linspace(100, 200, 8)
        result = run("sgd", data=data, model=module, batch=batch, players=1, rounds=1)
        return result.resolved["step"]

    for batch, expected_ratio in ((1, 1), (4, 4 / 0.8)):
        ratio = get_default_step(nn.BatchNorm1d(2), batch) / get_default_step(nn.Identity(), batch)
        assert ratio == pytest.approx(expected_ratio)


def test_buffer_that_rarely_changes_is_sent():
    class RunningMaximum(nn.Linear):
        def forward(self, rows):
            if self.training:
                self.maximum.clamp_(min=rows.max())
            return super().forward(rows)

    module = RunningMaximum(4, 3)
    module.register_buffer("maximum", torch.tensor(7.0))
    result = run("gd", data="iris", model=module, players=1, rounds=1)
    assert result.output["state_dict"]["maximum"] == np.float32(7.9)  # The longest sepal.


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("local-sgd", {"transform": "noise", "transform.scale": 0.2, "server_optimizer": "adam"}),
        ("local-sgd", {"compressor": "qsgd", "downlink": "top-k", "dropout": 0.3}),
        ("local-sgd", {"downlink": "top-k", "participation": 0.5, "layerwise": True}),
        ("gd", {"byzantine": 1, "aggregator": "median"}),
        ("gd", {"byzantine": 1, "attack": "label-flip"}),
        *((name, {}) for name in ("sgd", "accelerated-gd", "ef21", "diana", "scaffold")),
        *((name, {}) for name in ("scaffnew", "powersgd", "marina", "locodl", "signsgd")),
    ],
)
def test_methods_keep_variances_positive(protocol, options):
    result = run(protocol, data="iris", model=SMALL_MLP, players=4, rounds=3, **options)
    state = result.output["state_dict"]
    assert state["2.running_var"].min() > 0 and state["1.weight"].dtype == np.float32
    assert protocol == "sgd" or state["2.running_mean"].all()  # One row has no batch statistics.
    assert not np.array_equal(state["1.weight"].ravel(), result.truth.pool.start[:16])


@pytest.mark.parametrize(
    ("output_count", "labels", "expected_loss"),
    [(1, [0, 1], "logistic"), (2, [0, 1], "softmax"), (1, [0, 1, 2], "squared")],
)
def test_output_count_selects_the_loss(output_count, labels, expected_loss):
    data = np.zeros((60, 2)), np.resize(labels, 60)
    experiment = configure("gd", data=data, model=nn.Linear(2, output_count))
    assert experiment.params["loss"] == expected_loss


def test_final_sigmoid_is_rejected_unless_the_target_is_numeric():
    module = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid(), nn.Flatten(0))
    features = np.zeros((60, 2))
    with pytest.raises(InputError, match="ends in Sigmoid, but loss=logistic takes logits"):
        configure("gd", data=(features, np.arange(60) % 2), model=module)
    experiment = configure("gd", data=(features, np.linspace(0, 1, 60)), model=module)
    assert experiment.params["loss"] == "squared"


@pytest.mark.parametrize("batch_players", [False, True])
@pytest.mark.parametrize("kind", ["pruned", "pruning removed", "sparse embedding", "log-softmax"])
def test_gradient_step_matches_autograd(kind, batch_players):
    from torch.nn.utils import prune

    inputs, labels = torch.arange(24).view(12, 2) % 5, torch.arange(12) % 3
    if kind == "sparse embedding":
        module = nn.Sequential(nn.Embedding(5, 2, sparse=True), nn.Flatten(), nn.Linear(4, 3))
    else:
        module, inputs = nn.Sequential(nn.Linear(2, 3)), inputs.float()
    if kind == "log-softmax":
        module.append(nn.LogSoftmax(1))
    if kind.startswith("prun"):
        prune.l1_unstructured(module[0], "weight", 2)
    if kind == "pruning removed":
        prune.remove(module[0], "weight")  # The weight now follows the bias.
    settings = {"players": 2, "step": 0.5, "rounds": 1, "batch_players": batch_players}
    result = run("gd", data=(inputs.numpy(), labels.numpy()), model=module, **settings)
    nn.functional.cross_entropy(module(inputs), labels).backward()
    for name, parameter in module.named_parameters():
        expected = parameter.detach() - 0.5 * parameter.grad.to_dense()
        np.testing.assert_allclose(result.output["state_dict"][name], expected, atol=1e-5)


def test_embedding_gets_integers_and_labels_index_spare_outputs():
    tokens = np.resize([[0, 1], [2, 3]], (20, 2))
    module = nn.Sequential(nn.Embedding(4, 3), nn.Flatten(), nn.Linear(6, 9))
    result = run("local-sgd", data=(tokens, np.resize([3, 7], 20)), model=module, rounds=10)
    assert create_trained_module(result)(torch.tensor(tokens[:2])).argmax(1).tolist() == [3, 7]


@pytest.mark.statistical
def test_target_reached_on_a_sample_is_confirmed_on_all_rows():
    settings = {"data": "iris", "model": MLP(hidden=(16,)), "holdout": 0.4, "players": 2}
    result = run("gd", until=0.8, until_metric="test_accuracy", curve_rows=1, **settings)
    curve = result.curves()["test_accuracy"]
    assert result.succeeded and curve[-1] == result.metrics["test_accuracy"]
    assert max(curve[:-1], default=0) < 0.8


def test_checkpoint_transcript_and_check(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint.__init__, "__defaults__", (0.0,))  # Save before every exchange.
    settings |= {"compressor": "top-k", "local_steps": 2}
    expected = run("local-sgd", rounds=3, transcript=tmp_path / "transcript", **settings)
    assert replay(tmp_path / "transcript").bits == expected.bits
    run("local-sgd", rounds=2, checkpoint=tmp_path / "checkpoint", **settings)
    resumed = run("local-sgd", rounds=3, checkpoint=tmp_path / "checkpoint", **settings)
    assert resumed.to_dict() == expected.to_dict()
    assert not check("local-sgd", rounds=1, **settings).failures


def test_one_shot_explains_the_tolerance_of_a_network():
    data = np.arange(8.0)[:, None], np.linspace(0, 1, 8)
    result = run("one-shot", data=data, model=nn.Linear(1, 1), players=2)
    assert any("a network's minimum" in note for note in result.notes)


def test_edited_file_is_another_model(settings, tmp_path):
    path = tmp_path / "net.py"
    path.write_text(MODULES.read_text())
    settings |= {"model": f"{path}:Net", "checkpoint": tmp_path / "checkpoint", "rounds": 1}
    run("gd", **settings)
    path.write_text(MODULES.read_text().replace("0.3", "0.4"))
    with pytest.raises(InputError, match=r"differs in the contents of .*net.py:Net"):
        run("gd", **settings)


def test_instances_are_identified_by_structure_and_weights():
    base = nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 3))
    duplicate, other_rate, other_weights, frozen = (copy.deepcopy(base) for _ in range(4))
    other_rate[0].p = 0.2
    other_weights[1].bias.data += 1
    frozen[1].bias.requires_grad = False
    modules = [base, other_rate, other_weights, frozen]
    names = [configure("gd", data="iris", model=m).params["model"] for m in (duplicate, *modules)]
    assert names[0] == names[1] and len(set(names)) == 4
    study = sweep("gd", data="iris", model=modules, players=2, rounds=1, trials=1, jobs=1)
    assert sorted(study.to_frame()["model"]) == sorted(names[1:])


@pytest.mark.ray
def test_ray_gives_the_same_result_with_dropout(settings):
    settings |= {"compressor": "top-k", "rounds": 3, "batch": 8}
    with RayEngine(2) as engine:
        for model in (settings.pop("model"), "cnn"):
            expected = run("local-sgd", model=model, **settings)
            actual = run("local-sgd", model=model, engine=engine, **settings)
            np.testing.assert_equal(actual.output, expected.output)
            assert (actual.bits, actual.metrics) == (expected.bits, expected.metrics)


@pytest.mark.parametrize(
    ("protocol", "options", "message"),
    [
        ("gd", {"model": nn.Linear(5, 3)}, r"give input_shape=.\n  \(4,\): mat1"),
        ("gd", {"model": nn.Linear(4, 2)}, "has 2 outputs, but loss=softmax needs 3"),
        ("gd", {"model": nn.Linear(4, 3).requires_grad_(False)}, "no parameter with requires_grad"),
        ("gd", {"model": f"{MODULES}:NeedsWidth"}, "missing a required argument: 'width'"),
        ("gd", {"model": nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))}, "ends in Softmax"),
        ("gd", {"model": print}, "model must be .*mlp"),
        ("gd", {"model": "cnn"}, "at least 4×4; got 2×2"),
        ("gd", {"model": "cnn", "data": "wine"}, "needs images"),
        ("gd", {"model": "mlp", "model.hidden": "8+0"}, "model.hidden must hold integers"),
        ("gd", {"model": "mlp", "input_shape": "2+3"}, "must have the 4 elements"),
        ("gd", {"model": "mlp", "until": 0.9}, "set until_metric="),
        ("gd", {"device": "cuda"}, "device=cuda applies only to a network"),
        ("lbfgs", {"model": SMALL_MLP}, "does not send a network's buffers"),
        ("newton", {"model": MLP(hidden=(2,))}, "needs Hessians"),
    ],
)
def test_invalid_settings_are_rejected(protocol, options, message):
    with pytest.raises(InputError, match=message):
        configure(protocol, **{"data": "iris"} | options)


def test_missing_pytorch_and_missing_gpu_are_explained(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device=cuda needs a GPU"):
        run("gd", data="iris", model=SMALL_MLP, device="cuda")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs PyTorch"):
        configure("gd", model="mlp")


def test_linear_run_does_not_import_pytorch():
    code = "import simulator, sys; simulator.configure('gd'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
