"""DIANA: gradient descent on unbiased compressed differences."""

from protocols.optimization.compressors import QSGD
from protocols.optimization.gd import GradientDescent
from protocols.optimization.parts import feedback as feedback_parts


class Diana(GradientDescent):
    """DIANA: gradient descent that removes the noise of an unbiased compressor, QSGD by default.

    Player m sends q_m = C(∇f_m(x) − h_m). Then x ← x − γ Σ p_m (h_m + q_m), and both ends add
    q_m/(1 + ω) to h_m. A round costs one compressed vector up and 32d bits down (Mishchenko et
    al., 2019).
    """

    compressor = QSGD()
    feedback = feedback_parts.Diana()
