"""Each player actor receives the data of its own players, and no more."""

import pickle

import numpy as np
import pytest

from simulator import configure
from simulator.core.placement import BlockPlacement
from simulator.engines.ray.job_inputs import generate_actor_jobs
from simulator.tasks.optimization import Optimization

FEATURES = np.random.default_rng(0).normal(size=(640, 50))
SETTINGS = {"data": (FEATURES, FEATURES[:, 0]), "split": "order", "players": 64, "blocks": 64}


def create_actor_jobs(**settings):
    job = configure("gd", **SETTINGS | settings).create_job()
    return list(generate_actor_jobs(job, BlockPlacement(64, 1, 2)))


def test_actor_receives_only_the_rows_of_its_segments():
    segments = FEATURES.reshape(2, 2, 160, 50)  # By cycle, actor, row and feature.
    for actor_index, job in enumerate(create_actor_jobs()):
        assert np.array_equal(job.truth.pool.features, np.vstack(segments[:, actor_index]))
        assert len(pickle.dumps(job)) < 0.6 * FEATURES.nbytes
        player_index = 32 + 16 * actor_index
        [shard] = job.task.deal(job.truth, np.array([player_index]), None)["shard"]
        assert np.array_equal(shard.features, FEATURES[10 * player_index :][:10])


def test_only_the_actor_of_the_attackers_receives_all_honest_rows():
    data = FEATURES[:500], FEATURES[:500, 0]
    jobs = create_actor_jobs(byzantine=14, attack="sign-flip", data=data)
    assert [len(job.truth.pool.targets) for job in jobs] == [320, 500]


class OverridesDeal(Optimization):
    def deal(self, truth, index, coins):
        return super().deal(truth, np.zeros_like(index), coins)


@pytest.mark.parametrize(("task", "row_count"), [(Optimization, 320), (OverridesDeal, 640)])
def test_task_that_overrides_deal_receives_all_rows(task, row_count):
    assert len(create_actor_jobs(task=task)[0].truth.pool.targets) == row_count
