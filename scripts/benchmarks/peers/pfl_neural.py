"""A network trained by pfl's federated averaging. Arguments: mlp or cnn, rounds, cpu or cuda."""

import json
import os
import sys
from importlib.metadata import version

import neural_workloads as workloads
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel


class Classifier(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def loss(self, features, labels):
        return torch.nn.functional.cross_entropy(self.layers(features), labels.long())

    def metrics(self, features, labels):
        return {}


class RoundClock(TrainingProcessCallback):
    def __init__(self, device):
        self.round_ends, self._device = [], device

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        if self._device == "cuda":
            torch.cuda.synchronize()
        self.round_ends.append(workloads.read_clocks())
        return False, Metrics()


def create_dataset(device: str) -> FederatedDataset:
    players = list(range(workloads.PLAYERS))
    shards = [[part.to(device) for part in workloads.get_shard(player)] for player in players]

    def shuffle_shard(player):
        order = torch.randperm(workloads.ROWS_PER_PLAYER, device=device)
        return Dataset([part.index_select(0, order) for part in shards[player]])

    return FederatedDataset(shuffle_shard, get_user_sampler("minimize_reuse", players))


def main(name: str, rounds: int, device: str) -> dict:
    os.environ["PFL_PYTORCH_DEVICE"] = device
    torch.set_num_threads(1)
    classifier, clock = Classifier(workloads.create_module(name)).to(device), RoundClock(device)
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,  # Only in the first round, which is not timed.
            train_cohort_size=workloads.PLAYERS_PER_ROUND,
            val_cohort_size=0,
        ),
        backend=SimulatedBackend(training_data=create_dataset(device), val_data=None),
        model=PyTorchModel(
            classifier, torch.optim.SGD, torch.optim.SGD(classifier.parameters(), 1)
        ),
        model_train_params=NNTrainHyperParams(
            local_num_epochs=1, local_batch_size=workloads.BATCH, local_learning_rate=workloads.STEP
        ),
        model_eval_params=NNEvalHyperParams(local_batch_size=None),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return workloads.summarize_run(clock.round_ends, classifier.layers, version("pfl"))


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]), sys.argv[3])))
