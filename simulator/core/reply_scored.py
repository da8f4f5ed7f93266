"""Tasks that score the decoded replies, in addition to the referee's answer."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from simulator.arrays import Array
from simulator.core.batch import Batch
from simulator.core.ledger import Ledger
from simulator.core.protocol import Protocol
from simulator.core.task import Metrics, Task, View

ReplyMeasure = Callable[[Mapping[str, Array], Batch], Array]
"""Maps the data and the decoded replies of some players to totals, which add over players."""


class ReplyScoredTask(Task):
    """A task with metrics that compare each reply to the step `scored_step` with its sender's data.

    They are computed outside the protocol, which never receives them. `succeeded` must not depend
    on them, because `check` scores answers without their replies.
    """

    scored_step: ClassVar[str] = "message"

    def create_reply_measure(self, protocol: Protocol[Any], view: View) -> ReplyMeasure | None:
        """Return the function of one block's totals, or None if `protocol` has no such replies."""
        raise NotImplementedError

    def score_replies(self, totals: Array | None, ledger: Ledger) -> Metrics:
        """Return the metrics for the sum of all blocks' `totals`, which is None if none replied."""
        raise NotImplementedError
