"""Runs a job and computes the reply metrics of a `ReplyScoredTask`."""

import functools
import operator
from dataclasses import replace

from simulator.core.reply_scored import ReplyScoredTask
from simulator.core.task import Metrics
from simulator.engines.base import Engine, EngineResult, Job
from simulator.engines.monitor import Monitor


def run_and_score_replies(
    engine: Engine, job: Job, monitor: Monitor
) -> tuple[EngineResult, Metrics]:
    """Run `job` on `engine`, and return its result and its task's reply metrics, if any.

    Each block's replies are measured where its data are, and the totals are added in block order.
    """
    if not isinstance(job.task, ReplyScoredTask):
        return engine.run(job, monitor), {}
    result = engine.run(replace(job, scores_replies=True), monitor)
    block_totals = [result.player_state[block] for block in sorted(result.player_state)]
    totals = functools.reduce(operator.add, block_totals) if block_totals else None
    return result, job.task.score_replies(totals, result.outcome.ledger)
