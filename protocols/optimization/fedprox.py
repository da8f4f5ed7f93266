"""FedProx: local SGD with a proximal term."""

from protocols.optimization.local_sgd import LocalSGD
from simulator import setting


class FedProx(LocalSGD):
    """FedProx: local SGD with a proximal term that keeps players near the shared model.

    The local direction is g_m(y) + ρ(y − x), for ρ = `proximal`. Messages are those of local SGD,
    which it equals at ρ = 0 (Li et al., 2020).
    """

    proximal: float = setting(0.1, "strength ρ of the proximal term", least=0)
