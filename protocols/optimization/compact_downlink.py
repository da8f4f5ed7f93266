"""Methods whose step has a shorter message than the model, such as factors or signs."""

from protocols.optimization.compressors import Compressor, Float32
from protocols.optimization.downlink import DownlinkMode
from protocols.optimization.first_order import FirstOrder
from protocols.optimization.parts import Transform
from protocols.optimization.parts.server_optimizers import SGD
from simulator import InputError, setting
from simulator.tasks.optimization import OptimizationView


class CompactDownlinkMethod(FirstOrder):
    """Broadcasts each step if every player follows the model, and otherwise sends the model.

    A subclass overrides `update_copies` to apply a step, and `run_rounds` to send it.
    """

    revision = 1

    downlink: Compressor = setting(Float32(), "float32 or float64, for the referee's real numbers")
    downlink_mode: DownlinkMode | None = setting(
        None,
        "send each step to all players (shared), or the model to those asked (direct); by default "
        "shared if all are asked and server_optimizer=sgd",
    )
    layerwise: bool = setting(False, "fixed", listed=False)

    def _has_compact_steps(self) -> bool:
        """Whether the referee moves the model by a multiple of the aggregate."""
        transforms = self.transform.get_chain() if self.transform else []
        return type(self.create_server_optimizer()) is SGD and all(
            type(part).transform_aggregate is Transform.transform_aggregate for part in transforms
        )

    def choose_downlink_mode(self, task: OptimizationView, sample_size: int) -> DownlinkMode:
        return "shared" if sample_size == task.players and self._has_compact_steps() else "direct"

    def validate(self, task: OptimizationView) -> None:
        super().validate(task)
        name = self.get_name()
        if not self.downlink.is_rounding_only:
            raise InputError(
                f"{name} compresses its own downlink, so downlink must be float32 or float64; "
                f"got {self.downlink.get_name()}."
            )
        if self.downlink_mode == "individual":
            raise InputError(f"{name} takes downlink_mode=shared or direct; got individual.")
        if self.downlink_mode == "shared" and not self._has_compact_steps():
            raise InputError(
                f"{name} with downlink_mode=shared needs server_optimizer=sgd and no transform of "
                "the aggregate, since players repeat the step. Use downlink_mode=direct."
            )
