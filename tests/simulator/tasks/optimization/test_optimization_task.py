import numpy as np
import pytest
from scipy import sparse

from simulator import InputError, Protocol, RunError, codes, configure, exchange, run
from simulator.tasks.optimization import Basis, LinearLoss, Logistic, Objective, Softmax, Squared

BILLS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]


def truth(**settings):
    return configure("gd", **settings).create_job().truth


def create_shards(**settings):
    job = configure("gd", **settings).create_job()
    return job.task.deal(job.truth, np.arange(job.task.players), None)["shard"]


class GradientDescent(Protocol):
    step: float = 0.1

    @exchange(up=codes.EliasGamma())
    def size(self, task, player):
        return len(player.shard)

    @exchange(down=codes.Float32("d"), up=codes.Float32("d"))
    def gradient(self, task, player, x):
        return player.shard.gradient(x)

    def referee(self, task, players):
        sizes = players.ask(self.size).values()
        x = np.zeros(task.d)
        while True:
            x = x - self.step * players.ask(self.gradient, x).mean(weights=sizes)
            yield x


def test_a_plain_protocol_matches_the_built_in_one():
    plain = run(GradientDescent, rounds=20)
    built_in = run("gd", step=0.1, precondition="none", rounds=20)
    assert plain.output["weights"] == pytest.approx(built_in.output["weights"], abs=1e-8)
    assert plain.bits == built_in.bits


@pytest.mark.parametrize(
    ("settings", "optimum", "dropped"),
    [
        ({}, 0.3385445200, 0),
        ({"data": "longley"}, 27753.54452, 0),
        ({"data": "longley", "l2": 0}, 836424.055505915 / 32, 0),
        ({"data": "penguins", "columns": BILLS}, 76480.06787, 2),
        (
            {"data": "penguins", "target": "sex", "columns": [*BILLS, "body_mass_g"]},
            0.2407724185,
            11,
        ),
    ],
)
def test_reference_optima(settings, optimum, dropped):
    result = run("gd", rounds=1, **settings)
    assert result.metrics["optimum"] == pytest.approx(optimum, rel=3e-10)
    assert result.metrics.get("dropped_rows", 0) == dropped
    assert any(f"Dropped {dropped} rows" in note for note in result.notes) == bool(dropped)


def test_output_is_in_the_units_of_the_file():
    columns = [*BILLS, "body_mass_g"]
    output = run("lbfgs", data="penguins", target="sex", columns=columns).output
    assert output["intercept"] == pytest.approx(-54.94896, abs=1e-4)
    assert np.linalg.norm(output["weights"]) == pytest.approx(1.994327, abs=1e-5)


@pytest.mark.parametrize(("width", "classes"), [(5, 3), (900, 2)])
def test_optima_agree_with_scikit_learn(width, classes):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    generator = np.random.default_rng(0)
    features = sparse.random_array((150, width), density=0.2, rng=generator).tocsr()
    labels = np.array(list("abc"))[generator.integers(classes, size=150)]
    fitted = LogisticRegression(C=1 / (150 * 0.001), tol=1e-10, max_iter=2000).fit(features, labels)
    expected = log_loss(labels, fitted.predict_proba(features)) + 0.0005 * np.sum(fitted.coef_**2)
    assert truth(data=(features, labels)).optimum == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("loss", [Squared(), Logistic(), Softmax()])
@pytest.mark.parametrize("density", [0.1, 1])
def test_batched_derivatives_match_finite_differences(loss, density):
    generator = np.random.default_rng(0)
    features = sparse.random_array((75, 6), density=density, rng=generator)
    labels = generator.integers(3 if loss.labels == "classes" else 2, size=75)
    basis = Basis(generator.random(6), 1 + generator.random(6))
    block = create_shards(data=(features, labels), loss=loss, l2=0.3, players=2).with_basis(basis)
    first = next(iter(block))
    x, offsets = generator.standard_normal(first.d), 1e-5 * np.eye(first.d)
    slopes = np.array([block.loss(x + n) - block.loss(x - n) for n in offsets]).T / 2e-5
    assert block.gradient(x) == pytest.approx(slopes, abs=1e-8)
    second_derivatives = (
        np.array([first.gradient(x + n) - first.gradient(x - n) for n in offsets]) / 2e-5
    )
    assert first.hessian(x) == pytest.approx(second_derivatives, abs=1e-8)
    raw, batch_rows = first.with_basis(Basis()), np.array([4, 0, 9])
    expected = loss.gradient(x, raw.features[batch_rows], raw.targets[batch_rows])
    penalty = 0.3 * x * (np.arange(first.d) % 7 < 6)
    assert raw.gradient(x, batch_rows) == pytest.approx(expected + penalty)
    with pytest.raises(RunError, match="Row numbers"):
        raw.gradient(x, [len(raw)])


def test_statistics_of_sparse_shards():
    block = create_shards(data="mushrooms", players=20, split="sorted")
    assert block.sizes.tolist() == [407] * 4 + [406] * 16
    weights, (means, spreads) = block.sizes / 8124, block.moments()
    dense = next(iter(block)).features.toarray()
    assert (means[0], spreads[0]) == (pytest.approx(dense.mean(0)), pytest.approx(dense.std(0)))
    centred = block.with_basis(Basis(weights @ means))
    for in_basis, mean, largest in [(block, 3.7686, 4.3236), (centred, 1.3283, 1.9769)]:
        smoothness = in_basis.smoothness()
        assert (weights @ smoothness, smoothness.max()) == pytest.approx((mean, largest), abs=1e-4)
    longest = np.sum((dense - weights @ means) ** 2, axis=1).max() + 1
    assert centred.compute_row_smoothness()[0] == pytest.approx(longest / 4 + 0.001)


@pytest.mark.parametrize("split", ["iid", "sorted", "dirichlet", "order"])
def test_every_split_uses_each_row_once(split):
    data = np.arange(500.0), np.arange(500) % 2
    problem = truth(data=data, split=split, concentration=0.01, players=100, holdout=0.2)
    assert (problem.sizes.sum(), len(problem.held_out.targets)) == (400, 100)
    rows = np.concatenate([problem.pool.features, problem.held_out.features]).ravel()
    assert sorted(rows) == list(range(500))
    assert (problem.pool.targets == 2 * (problem.pool.features.ravel() % 2) - 1).all()


def test_splits_differ_in_how_many_players_see_one_class():
    def count_single_class_players(**settings):
        return sum(len(set(shard.targets)) < 2 for shard in create_shards(**settings))

    assert (count_single_class_players(), count_single_class_players(split="sorted")) == (0, 9)
    assert (
        count_single_class_players(split="dirichlet", concentration=0.01)
        >= 9
        > count_single_class_players(split="dirichlet", concentration=9)
    )


def test_a_column_names_the_players_and_is_no_feature():
    problem = truth(data="penguins", target="species", columns=BILLS, split_by="island")
    assert problem.sizes.tolist() == [167, 124, 51]
    assert problem.pool.d == 3 * 4


def test_held_out_rows_are_scored_apart():
    result = run("lbfgs", holdout=0.25)
    test_data, output = result.truth.held_out, result.output
    margins = test_data.targets * (test_data.features @ output["weights"] + output["intercept"])
    assert result.metrics["test_loss"] == pytest.approx(np.log1p(np.exp(-margins)).mean())
    assert result.metrics["test_accuracy"] == np.mean(margins > 0)


def test_the_view_keeps_the_data_secret():
    public = configure("gd", data="penguins", split="sorted", until=1).public
    expected = {"players", "byzantine", "l2", "d", "features", "linear", "loss", "curvature"}
    assert set(public) == expected | {
        "saturates",
        "start",
        "layout",
        "dtype",
        "network",
        "buffer_count",
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "penguins", "target": "species", "loss": "logistic"}, "'species' has 3"),
        ({"data": "penguins", "target": "sex", "loss": "squared"}, "holds text"),
        ({"data": "penguins", "split_by": "island", "players": 5}, "makes 3 players"),
        ({"rows": 10}, "data=synthetic"),
        ({"data": "synthetic", "rows": 1e9}, "at most"),
        ({"holdout": 0.001}, "at least one"),
    ],
)
def test_bad_settings_name_the_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        run("gd", **settings)


def test_a_hundred_thousand_sparse_features_are_never_made_dense():
    features = sparse.random_array((2000, 10**5), density=2e-5, rng=np.random.default_rng(0))
    block = create_shards(data=(features, np.arange(2000) % 2), players=1000)
    used, narrow = block.restrict_to_support()
    assert used.counts.sum() == features.nnz
    assert next(iter(narrow)).d == used.counts.max() + 1 < 20


class LogCosh(LinearLoss):
    def values(self, scores, targets):
        return np.logaddexp(scores - targets, targets - scores) - np.log(2)

    def slopes(self, scores, targets):
        return np.tanh(scores - targets)


class Wave(Objective):
    """y ≈ a·sin(b·feature)."""

    def start(self, features, classes):
        return np.ones(2)

    def loss(self, x, features, targets):
        return np.mean((x[0] * np.sin(x[1] * features[:, 0]) - targets) ** 2)

    def gradient(self, x, features, targets):
        t = features[:, 0]
        errors = x[0] * np.sin(x[1] * t) - targets
        return 2 * np.array([np.sin(x[1] * t), x[0] * t * np.cos(x[1] * t)]) @ errors / len(t)


@pytest.mark.parametrize("protocol", ["accelerated-gd", "scaffold", "newton", "quantized-lbfgs"])
def test_users_objectives_work_with_built_in_methods(protocol):
    t, settings = np.linspace(-2, 2, 40), {"l2": 0, "players": 2, "until": 1e-9, "rounds": 500}
    wave = run(protocol, data=(t, 2 * np.sin(1.3 * t)), loss=Wave, **settings).output
    assert wave["weights"] == pytest.approx([2, 1.3], abs=1e-3)
    line = run(protocol, data=(t, 3 * t + 5), loss=LogCosh, **settings).output
    assert (line["weights"][0], line["intercept"]) == pytest.approx((3, 5), abs=1e-3)
