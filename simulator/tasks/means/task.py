"""Distributed mean estimation: the mean of the players' vectors."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context
from typing import Any, ClassVar, Self

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import setting
from simulator.core.batch import Batch
from simulator.core.ledger import Ledger
from simulator.core.protocol import Protocol
from simulator.core.reply_scored import ReplyMeasure, ReplyScoredTask
from simulator.core.task import Case, Metrics, View
from simulator.errors import InputError, RunError
from simulator.limits import MAX_DOMAIN_SIZE
from simulator.randomness import Coins, PlayerCoins
from simulator.tasks.means.base import VectorTask, VectorView
from simulator.tasks.means.sources import GivenVectors, Normal, VectorSource
from simulator.tasks.means.vectors import PlayerVectors, compute_norms

DEFAULT_DIMENSION = 1024
# Compressors send a vector's scale as a float32, which is normal and finite in this range.
_MIN_NORM, _MAX_NORM = 1e-30, 1e30
# Rows that were normalised in float32 exceed their nominal norm by up to this fraction.
_NORM_TOLERANCE = 1e-6


class MeanView(VectorView):
    """The public settings of the mean-estimation task."""

    max_norm: float | None


class MeanEstimation(VectorTask, ReplyScoredTask):
    """Estimate the mean of the players' vectors.

    `nmse` is the squared error of the answer, over the mean squared norm of the vectors. A run
    succeeds if it is at most eps. `vnmse` is Σ‖decoded − v‖²/Σ‖v‖² over the players that replied,
    for a protocol that defines `decode_vectors(self, task, batch)`. `bits_per_coordinate` is the
    uplink bits of such a player, over d.

    >>> from simulator import run
    >>> run("compressed-mean", compressor="sign", source=[[3, -1], [0, 0]]).metrics
    {'nmse': 0.1, 'vnmse': 0.2, 'bits_per_coordinate': 17.0}
    """

    headline: ClassVar[str] = "nmse"

    d: int | None = setting(
        None,
        f"number of coordinates; by default {DEFAULT_DIMENSION}, or the columns of the matrix",
        least=1,
        most=MAX_DOMAIN_SIZE,
    )
    eps: float = setting(0.01, "allowed nmse", above=0)
    source: VectorSource = setting(
        Normal(), "the vectors: a name, or a matrix with a row per player", secret=True
    )
    max_norm: float | None = setting(
        None,
        "public bound on the L2 norms; longer synthetic vectors are scaled down to it",
        least=_MIN_NORM,
        most=_MAX_NORM,
    )

    @property
    def dimension(self) -> int:
        return self.d or DEFAULT_DIMENSION

    @property
    def resource_setting(self) -> str | None:  # type: ignore[override]
        """The rows of a matrix determine `players`, so `cost` does not search it."""
        return None if isinstance(self.source, GivenVectors) else "players"

    def default_players(self) -> int:
        return 100

    def settled(self) -> Self:
        if not isinstance(self.source, GivenVectors):
            return self.replace(d=self.dimension)
        row_count, column_count = self.source.matrix.values.shape
        if self.d not in (None, column_count):
            raise InputError(
                f"The source has {column_count:,} columns, but d={self.d}, which was given or is "
                f"the protocol's default. Set d={column_count}."
            )
        if self.players not in (None, row_count):
            raise InputError(
                f"The source has {row_count:,} rows, one for each player, but "
                f"players={self.players}. Leave players out."
            )
        return self.replace(
            d=column_count, players=row_count, input_notes=self._validate_norms(self.source)
        )

    def _validate_norms(self, source: GivenVectors) -> tuple[str, ...]:
        """Raise `InputError` if the rows' norms are out of range; otherwise return input notes."""
        values = source.matrix.values
        if not _MIN_NORM <= (magnitude := max(values.max(), -values.min())) <= _MAX_NORM:
            raise InputError(
                f"The largest magnitude in the source must be from {_MIN_NORM:g} to {_MAX_NORM:g}; "
                f"got {magnitude:g}." + " Rescale the matrix." * bool(magnitude)
            )
        norms = compute_norms(values)
        long_count = int((norms > (self.max_norm or math.inf) * (1 + _NORM_TOLERANCE)).sum())
        if not long_count:
            return ()
        finding = f"{long_count:,} of {len(norms):,} rows exceed max_norm={self.max_norm:g}"
        if source.clip:
            return (f"{finding}, and were scaled down. The scores are for the scaled rows.",)
        sufficient_norm = Context(3, ROUND_CEILING).create_decimal(float(norms.max()))
        raise InputError(
            f"{finding}, so the estimate would be biased. Set max_norm={sufficient_norm:g}, or "
            "source.clip=true to estimate the mean of the rows scaled down to max_norm."
        )

    def cases(self) -> list[Case]:
        names = ("normal", "lognormal", "sparse", "identical")
        return [Case(name, {"source": name}, self.delta) for name in names]

    def draw(self, coins: Coins) -> PlayerVectors:
        assert self.players is not None
        self.require_vector_memory()
        return PlayerVectors(self.source, self.dimension, self.players, self.max_norm, coins)

    def deal(self, truth: PlayerVectors, index: Array, coins: PlayerCoins) -> dict[str, Array]:
        # The coins are those of `truth`, so that `score` can generate the same vectors again.
        return {"vector": truth.generate_rows(index)}

    def get_privacy_inputs(self, coins: Coins) -> dict[str, Array]:
        """Return the inputs of `check`'s privacy rule: 0, and pairs ±v, one of them too long."""
        d, norm = self.dimension, self.max_norm or math.sqrt(self.dimension)
        normals = coins.generator("directions").normal(size=(5, d))
        directions = np.vstack([np.eye(1, d), np.ones(d), normals])
        vectors = directions * (norm / compute_norms(directions))[:, None]
        vectors = np.vstack([vectors, 1000 * vectors[-1]])
        return {"vector": np.vstack([np.zeros(d), vectors, -vectors])}

    def score(self, truth: PlayerVectors, answer: Any) -> Metrics:
        return {"nmse": self.compute_squared_error(truth, answer) / truth.mean_squared_norm}

    def create_reply_measure(self, protocol: Protocol[Any], view: View) -> ReplyMeasure | None:
        decode_vectors = getattr(protocol, "decode_vectors", None)
        if decode_vectors is None:
            return None

        def measure_distortion(data: Mapping[str, Array], batch: Batch) -> Array:
            vectors, decoded = data["vector"], np.asarray(decode_vectors(view, batch))
            if decoded.shape != vectors.shape:
                raise RunError(
                    f"decode_vectors must return the shape {vectors.shape}; got {decoded.shape}"
                )
            errors = decoded - vectors
            return np.array([np.vdot(errors, errors), np.vdot(vectors, vectors)])

        return measure_distortion

    def score_replies(self, totals: Array | None, ledger: Ledger) -> Metrics:
        assert self.players is not None
        error_total, norm_total = (0, 0) if totals is None else totals
        metrics = {"vnmse": float(error_total / norm_total)} if norm_total else {}
        reply_count = float(self.players)
        if ledger.bits.up:
            # Dropout is that of the exchange with the most bits, since set-up has none.
            exchange = ledger.exchanges[ledger.exchanges["up"].argmax()]
            reply_count = self.players * int(exchange["replied"]) / int(exchange["asked"])
        return metrics | {"bits_per_coordinate": ledger.bits.up / (reply_count * self.dimension)}

    def get_input_summaries(self) -> list[dict[str, Any]]:
        return [self.source.matrix.summary] if isinstance(self.source, GivenVectors) else []
