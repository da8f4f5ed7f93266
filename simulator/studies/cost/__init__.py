"""The least cost at which a protocol succeeds, estimated from simulated trials."""

from simulator.studies.cost.entry import cost
from simulator.studies.cost.results import Cost, Costs

__all__ = ["Cost", "Costs", "cost"]
