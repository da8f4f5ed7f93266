import numpy as np
import pytest
from scipy.sparse import csr_array

from simulator import RunError
from simulator.tasks.optimization import LocalTraining, Logistic, Softmax, Squared
from simulator.tasks.optimization.basis import Basis
from simulator.tasks.optimization.shard import TrainingData
from simulator.tasks.optimization.shards import Shards

SIZES = np.array([40, 0, 3, 37])


def create_shards(objective, output_count, to_matrix, has_basis):
    rng = np.random.default_rng(0)
    features = to_matrix(rng.normal(size=(80, 5)) * (rng.random((80, 5)) < 0.6))
    targets = rng.integers(3, size=80) if output_count > 1 else rng.choice([-1, 1], 80)
    pool = TrainingData(features, targets, objective, 0.01, np.zeros(6 * output_count))
    basis = Basis(rng.normal(size=5), rng.uniform(1, 2, 5)) if has_basis else Basis()
    return Shards(pool, np.cumsum(SIZES) - SIZES, SIZES, basis)


@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize("to_matrix", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("objective", "output_count"), [(Squared(), 1), (Logistic(), 1), (Softmax(), 3)]
)
def test_compiled_steps_equal_a_loop_over_gradients(
    objective, output_count, to_matrix, has_options
):
    shards = create_shards(objective, output_count, to_matrix, has_options)
    rng, d = np.random.default_rng(1), 6 * output_count
    x, training = rng.normal(size=d), LocalTraining(0.1, 4)
    if has_options:
        rows = rng.integers(np.maximum(SIZES, 1)[:, None], size=(4, 4, 35))
        x = rng.normal(size=(4, d))
        training = LocalTraining(0.1, 4, rows, correction=rng.normal(size=(4, d)), proximal=0.3)
    expected = training.compute_change(shards.gradient, x)
    expected_work = shards.collect_work()
    np.testing.assert_array_equal(shards.run_local_steps(x, training), expected)
    assert shards.collect_work() == expected_work == ((292, 140) if has_options else (320, 160))


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.full((2, 4, 2), 3), "below the size"), (np.zeros((2, 3, 2), int), r"\(2, 4, batch\)")],
)
def test_compiled_steps_reject_invalid_batch_rows(rows, message):
    shards = create_shards(Squared(), 1, np.asarray, False)
    with pytest.raises(RunError, match=message):
        shards.run_local_steps(np.zeros(6), LocalTraining(0.1, 2, rows))
