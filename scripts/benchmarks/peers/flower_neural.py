"""A network trained by Flower's FedAvg, simulated on two Ray actors. Arguments: mlp or cnn, rounds.

Each actor builds the rows and the module once, and uses one thread.
"""

import json
import os
import sys
from importlib.metadata import version

import neural_workloads as workloads
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client = ClientApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    config, player = message.content["config"], context.node_config["partition-id"]
    module = workloads.get_process_module(config["network"])
    module.load_state_dict(message.content["arrays"].to_torch_state_dict())
    torch.default_generator.manual_seed(config["server-round"] * workloads.PLAYERS + player)
    workloads.train_epoch(module, player)
    reply = {
        "arrays": ArrayRecord(module.state_dict()),
        "metrics": MetricRecord({"num-examples": workloads.ROWS_PER_PLAYER}),
    }
    return Message(RecordDict(reply), reply_to=message)


class TimedFedAvg(FedAvg):
    """Records when each round ends, and raises on a failed client, which FedAvg would ignore."""

    def __init__(self):
        super().__init__(
            fraction_train=workloads.PLAYERS_PER_ROUND / workloads.PLAYERS,
            fraction_evaluate=0.0,
            min_train_nodes=workloads.PLAYERS_PER_ROUND,
            min_available_nodes=workloads.PLAYERS,
        )
        self.round_ends = []

    def aggregate_train(self, server_round, replies):
        reply_count = sum(not reply.has_error() for reply in replies)
        if reply_count != workloads.PLAYERS_PER_ROUND:
            raise RuntimeError(f"{reply_count} clients replied in round {server_round}.")
        aggregate = super().aggregate_train(server_round, replies)
        self.round_ends.append(workloads.read_clocks())
        return aggregate


def main(name: str, rounds: int) -> dict:
    server, strategy, module = ServerApp(), TimedFedAvg(), workloads.create_module(name)

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        arrays, config = ArrayRecord(module.state_dict()), ConfigRecord({"network": name})
        result = strategy.start(grid, arrays, num_rounds=rounds, train_config=config)
        module.load_state_dict(result.arrays.to_torch_state_dict())

    backend = {
        "init_args": {"address": "local", "num_cpus": 2, "include_dashboard": False},
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    }
    run_simulation(server, client, num_supernodes=workloads.PLAYERS, backend_config=backend)
    return workloads.summarize_run(strategy.round_ends, module, version("flwr"))


if __name__ == "__main__":
    if "BITTALLY_PEER_ISOLATED" not in os.environ:
        sys.exit("Flower starts Ray, which is not private by default: use environments.run_peer.")
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
