import numpy as np
import pytest

from simulator import configure
from simulator.runs.variants import generate_variants, has_equal_data

POINTS = np.random.default_rng(0).normal(size=(40, 2))


@pytest.mark.parametrize(
    ("protocol", "settings", "expected_name"),
    [
        ("send-sample", {"source": "alice", "players": 100}, "source=zipf"),
        ("collision-test", {"n": 8}, "a point mass"),
        ("gd", {"split": "order"}, "data=synthetic"),
        ("gd", {"data": "mushrooms", "players": 5}, "negated features"),
        ("junta-learn", {}, "source=random-cells"),
        ("mixture", {"players": 100}, "source=collinear"),
        ("coins", {"players": 100}, "source=lookalike"),
        ("active-cones", {"points": POINTS, "weights": "1+1"}, "source=grid"),
    ],
)
def test_every_family_gets_other_data_under_the_same_public_coins(
    protocol, settings, expected_name
):
    job = configure(protocol, **settings).create_job()
    variants = list(generate_variants(job))
    assert len(variants) >= 16
    assert not any(variant.leaked_names for variant in variants)
    [named] = [variant.job for variant in variants if variant.name == expected_name]
    assert not has_equal_data(job, named)
    assert has_equal_data(job, job)
    assert named.run_context.public_coins.key() == job.run_context.public_coins.key()
