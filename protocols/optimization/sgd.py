"""Stochastic gradient descent, one player at a time."""

from protocols.optimization.minibatch_sgd import MinibatchSGD
from simulator import setting


class SGD(MinibatchSGD):
    """SGD: one player a round sends the gradient of one of its rows.

    x ← x − γ_t·n·p_m·g. The public coin picks the player m uniformly, and the factor n·p_m keeps
    the step unbiased; picking it with probability p_m would make the uncounted schedule depend on
    the data. A round costs 32d bits each way (Robbins and Monro, 1951).
    """

    batch = 1
    participation: float = setting(0.0, "fraction of players asked; 0 is one", least=0, most=1)
