"""Local SGD by Flower's FedAvg, simulated on two Ray actors. Argument: rounds.

A client runs the NumPy baseline's own update, on data that its actor builds once.
"""

import json
import os
import sys
import time
from importlib.metadata import version

import numpy as np
import workloads
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client = ClientApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    player = context.node_config["partition-id"]
    server_round = message.content["config"]["server-round"]
    rng = np.random.default_rng([workloads.BATCH_SEED, server_round, player])
    # Flower serialises each array apart, so the intercept travels as the last weight.
    (model,) = message.content["arrays"].to_numpy_ndarrays()
    weights, intercept = workloads.run_local_steps(player, model[:-1], model[-1], rng)
    reply = {
        "arrays": ArrayRecord([np.append(weights, intercept)]),
        "metrics": MetricRecord({"num-examples": workloads.ROWS_PER_PLAYER}),
    }
    return Message(RecordDict(reply), reply_to=message)


class TimedFedAvg(FedAvg):
    """Notes when each round ends, and stops on a failed client, which FedAvg would pass over."""

    def __init__(self):
        everyone = workloads.PLAYERS
        super().__init__(
            fraction_evaluate=0.0, min_train_nodes=everyone, min_available_nodes=everyone
        )
        self.round_ends = []

    def aggregate_train(self, server_round, replies):
        answered = sum(not reply.has_error() for reply in replies)
        if answered != workloads.PLAYERS:
            raise RuntimeError(f"Only {answered} clients answered in round {server_round}.")
        aggregate = super().aggregate_train(server_round, replies)
        self.round_ends.append(time.perf_counter())
        return aggregate


def main(rounds: int) -> dict:
    server, strategy, final_arrays = ServerApp(), TimedFedAvg(), []

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        zeros = ArrayRecord([np.zeros(workloads.FEATURES + 1)])
        result = strategy.start(grid, zeros, num_rounds=rounds)
        final_arrays.extend(result.arrays.to_numpy_ndarrays())

    backend = {
        "init_args": {"address": "local", "num_cpus": 2, "include_dashboard": False},
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    }
    run_simulation(server, client, num_supernodes=workloads.PLAYERS, backend_config=backend)
    (model,) = final_arrays
    return workloads.summarize_local_sgd(
        strategy.round_ends, model[:-1], model[-1], version("flwr")
    )


if __name__ == "__main__":
    if "BITTALLY_PEER_ISOLATED" not in os.environ:
        sys.exit("Flower starts Ray, which is not private by default: use environments.run_peer.")
    print(json.dumps(main(int(sys.argv[1]))))
