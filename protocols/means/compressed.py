"""The mean of independently compressed vectors."""

from typing import ClassVar

from protocols.optimization.compressors import Compressor, Eden
from simulator import Array, Batch, InputError, Player, Replies, Survey, Task, codes, setting
from simulator.tasks.means import VectorView


class CompressedMean(Survey[VectorView]):
    """Each player sends its vector through a compressor, and the referee averages the results.

    Cost: that of the compressor. If it is unbiased with variance ω, vnmse is ω and nmse is
    ω/players in expectation. A bias does not average out if the vectors are alike, which
    source=identical shows (Suresh, Yu, Kumar and McMahan, 2017).

    >>> from simulator import run
    >>> run(CompressedMean, compressor="sign", d=100, players=10).bits.up
    1320
    """

    task: ClassVar[str | type[Task]] = "mean-estimation"
    vectorized = True

    compressor: Compressor = setting(Eden(), "the code of a vector")
    payload_bits: int | None = setting(
        None,
        "sets compressor.bits to payload_bits/d; an integer, which cost can search with --over",
        least=1,
    )

    def _resolve_compressor(self, task: VectorView) -> Compressor:
        if self.payload_bits is None:
            return self.compressor
        if "bits" not in self.compressor.get_setting_names():
            raise InputError(
                f"payload_bits sets compressor.bits, which {self.compressor.get_name()} lacks. Its "
                f"settings are: {', '.join(self.compressor.get_setting_names()) or 'none'}."
            )
        is_fractional = float in self.compressor.fields()["bits"].options
        bits = self.payload_bits / task.d if is_fractional else self.payload_bits // task.d
        try:
            return self.compressor.replace(bits=bits)
        except InputError as error:
            cause = f"payload_bits={self.payload_bits} with d={task.d} sets compressor.bits"
            raise InputError(f"{cause}: {error}") from None

    def validate(self, task: VectorView) -> None:
        self._resolve_compressor(task)

    def is_unbiased(self, task: VectorView) -> bool:
        return self._resolve_compressor(task).variance(task.d) is not None

    def code(self, task: VectorView) -> codes.Code:
        return self._resolve_compressor(task).code(task.d)

    def message(self, task: VectorView, player: Player) -> Array:
        vectors: Array = player.vector
        return vectors

    def decode_vectors(self, task: VectorView, batch: Batch) -> Array:
        vectors: Array = batch.values
        return vectors

    def decide(self, task: VectorView, inbox: Replies) -> Array:
        mean: Array = inbox.mean()
        return mean
