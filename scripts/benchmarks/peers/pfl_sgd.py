"""Local SGD by pfl's federated averaging on PyTorch, in one process. Argument: rounds."""

import json
import sys
import time
from importlib.metadata import version

import torch
import workloads
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel


class Logistic(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(workloads.FEATURES))
        self.intercept = torch.nn.Parameter(torch.zeros(()))

    def loss(self, x, y):
        return torch.nn.functional.soft_margin_loss(x @ self.weights + self.intercept, y)

    @torch.no_grad()
    def metrics(self, x, y):
        return {"loss": Weighted(self.loss(x, y).item() * len(y), len(y))}


def local_optimizer(parameters, lr):
    """SGD with the penalty as weight decay, which is cheaper than differentiating it."""
    weights, intercept = parameters
    groups = [{"params": [weights], "weight_decay": workloads.L2}, {"params": [intercept]}]
    return torch.optim.SGD(groups, lr=lr)


class RoundClock(TrainingProcessCallback):
    def __init__(self):
        self.round_ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.round_ends.append(time.perf_counter())
        return False, Metrics()


def federated_dataset() -> FederatedDataset:
    players = list(range(workloads.PLAYERS))
    shards = [[torch.tensor(part).float() for part in workloads.get_shard(i)] for i in players]

    def shuffled_shard(player):
        # pfl takes a user's batches in the order given.
        order = torch.randperm(workloads.ROWS_PER_PLAYER)
        return Dataset([part.index_select(0, order) for part in shards[player]])

    return FederatedDataset(shuffled_shard, get_user_sampler("minimize_reuse", players))


def main(rounds: int) -> dict:
    torch.manual_seed(workloads.BATCH_SEED)
    torch.set_num_threads(1)  # Tensors this small gain nothing from more.
    logistic, clock = Logistic(), RoundClock()
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,  # Only in the first round, which is not timed.
            train_cohort_size=workloads.PLAYERS,
            val_cohort_size=0,
        ),
        backend=SimulatedBackend(training_data=federated_dataset(), val_data=None),
        model=PyTorchModel(logistic, local_optimizer, torch.optim.SGD(logistic.parameters(), 1.0)),
        model_train_params=NNTrainHyperParams(
            local_num_epochs=None,
            local_num_steps=workloads.LOCAL_STEPS,
            local_batch_size=workloads.BATCH,
            local_learning_rate=workloads.STEP,
        ),
        model_eval_params=NNEvalHyperParams(local_batch_size=None),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    weights, intercept = logistic.weights.detach().numpy(), logistic.intercept.item()
    return workloads.summarize_local_sgd(clock.round_ends, weights, intercept, version("pfl"))


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]))))
