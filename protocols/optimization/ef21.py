"""EF21: gradient descent on compressed differences."""

from protocols.optimization.compressors import TopK
from protocols.optimization.gd import GradientDescent
from protocols.optimization.parts import feedback as feedback_parts


class EF21(GradientDescent):
    """EF21: gradient descent that corrects a biased compressor, top-k by default.

    Player m sends q_m = C(∇f_m(x) − g_m), both ends add it to g_m, and x ← x − γ Σ p_m g_m.
    Unlike in the paper's experiments, g_m starts at 0, so every round costs one compressed vector
    up and 32d bits down (Richtárik et al., 2021). With a lossy `downlink=` the model is tracked in
    the same way (Gruntkowska et al., 2023).
    """

    compressor = TopK()
    feedback = feedback_parts.EF21()
