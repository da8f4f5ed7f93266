"""The workload and the bare arithmetic of every protocol, for scripts/benchmarks/everything.py.

A reference draws the data or takes the gradients, forms each player's report and runs the
estimator, in vectorised NumPy. It encodes, counts and validates nothing, and imports no code of the
protocol. To add a protocol, add a `Case` to the `CASES` of its family's module.
"""

from arithmetic import (
    active,
    first_order,
    juntas,
    learning,
    low_rank,
    means,
    mixtures,
    private,
    second_order,
    testing,
)

CASES = {
    **(learning.CASES | private.CASES | testing.CASES | means.CASES),
    **(first_order.CASES | low_rank.CASES | second_order.CASES),
    **(juntas.CASES | mixtures.CASES | active.CASES),
}
