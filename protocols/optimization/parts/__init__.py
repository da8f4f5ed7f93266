"""The parts of a first-order method. See docs/first-order-parts.md."""

from protocols.optimization.parts.aggregators import Aggregator
from protocols.optimization.parts.attacks import Attack
from protocols.optimization.parts.base import MethodPart
from protocols.optimization.parts.context import PlayerContext, RefereeContext
from protocols.optimization.parts.feedback import Feedback
from protocols.optimization.parts.local_updates import LocalUpdate
from protocols.optimization.parts.server_optimizers import ServerOptimizer
from protocols.optimization.parts.transforms import Transform

__all__ = [
    "Aggregator",
    "Attack",
    "Feedback",
    "LocalUpdate",
    "MethodPart",
    "PlayerContext",
    "RefereeContext",
    "ServerOptimizer",
    "Transform",
]
