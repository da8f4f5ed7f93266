"""Local SGD by FedJAX's federated averaging, on its default jit back end. Argument: rounds."""

import json
import sys
import time
from importlib.metadata import version

import fedjax
import jax
import jax.numpy as jnp
import numpy as np
import workloads


def loss(params, batch, rng):
    margins = batch["y"] * (batch["x"] @ params["weights"] + params["intercept"])
    penalty = workloads.L2 / 2 * params["weights"] @ params["weights"]
    return jax.nn.softplus(-margins).mean() + penalty


def create_dataset(player: int) -> fedjax.ClientDataset:
    x, y = workloads.get_shard(player)
    return fedjax.ClientDataset({"x": x.astype(np.float32), "y": y.astype(np.float32)})


def main(rounds: int) -> dict:
    # The shuffle has no seed, since one seed here would repeat the same order in every round.
    batches = fedjax.ShuffleRepeatBatchHParams(
        batch_size=workloads.BATCH, num_steps=workloads.LOCAL_STEPS
    )
    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        grad_fn=jax.jit(jax.grad(loss)),
        client_optimizer=fedjax.optimizers.sgd(workloads.STEP),
        server_optimizer=fedjax.optimizers.sgd(1.0),
        client_batch_hparams=batches,
    )
    keys = jax.random.split(jax.random.PRNGKey(workloads.BATCH_SEED), workloads.PLAYERS)
    clients = [(b"%d" % player, create_dataset(player), key) for player, key in enumerate(keys)]
    state = algorithm.init({"weights": jnp.zeros(workloads.FEATURES), "intercept": jnp.zeros(())})

    round_ends = []
    for _ in range(rounds):
        state, _diagnostics = algorithm.apply(state, clients)
        jax.block_until_ready(state.params)
        round_ends.append(time.perf_counter())
    return workloads.summarize_local_sgd(round_ends, **state.params, version=version("fedjax"))


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]))))
