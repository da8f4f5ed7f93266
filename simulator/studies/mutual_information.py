"""The information meter: the mutual information of a one-sample survey on the hard instance."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.arrays import Array
from simulator.config.settings import Settings, setting
from simulator.core.protocol import Survey
from simulator.engines.base import limit_blas_threads
from simulator.errors import InputError
from simulator.experiment import Experiment, ProtocolLike, configure
from simulator.formatting import TableReprMixin
from simulator.runs.result import to_json_value
from simulator.theory.information import (
    compute_class_sizes,
    compute_information,
    compute_max_guess_probability,
    symmetrize_table,
)
from simulator.theory.message_tables import compute_message_tables

MAX_METERED_SIZE = 2**16
# Players are sampled if their number, or the total entries of their tables, would exceed these.
_MAX_METERED_PLAYERS, _MAX_TABLE_ENTRIES = 4096, 2**22


class MeterSettings(Settings):
    """The settings of `meter` that belong to neither the protocol nor the task."""

    gamma: float | None = setting(None, "L1 distance of the instance from uniform", above=0, most=1)
    long_bits: float | None = setting(None, "an xy of more bits is long", least=0)
    small_class: float | None = setting(
        None, "a class of at most this many pairs is small", least=0
    )


@dataclass(frozen=True, repr=False, eq=False)
class InformationResult(TableReprMixin):
    """The result of `meter`. Information is in bits, given the coins and the other signs.

    Attributes:
        metered_players: The number of players examined; a random sample if below `players`.
        information: About one sign in one player's message, as a mean over signs and players.
        information_error: Its standard error from sampling players; 0 if all were examined.
        total_information: About one sign, summed over all players; the mean of `by_sign`.
        guess_cap: Upper bound on the expected fraction of signs that a referee guesses.
        error_floor: Lower bound on any referee's mean L1 error on the hard instance.
        message_bits, symmetrised_bits: Mean length of a message, and of its xy/yx form.
        case_shares: The fractions of (player, pair) whose xy is long, short in a small class, and
            short in a large class.
        case_information: The part of `information` that each case gives.
        silent_share: The fraction of (player, pair) with x = y, whose information is 0.

    >>> meter("send-sample", n=8, gamma=1, players=2).total_information
    0.5
    """

    protocol: str
    params: dict[str, Any]
    seed: int
    gamma: float
    players: int
    metered_players: int
    information: float
    information_error: float
    total_information: float
    guess_cap: float
    error_floor: float
    message_bits: float
    symmetrised_bits: float
    symmetrised_information: float
    long_bits: float
    small_class: float
    case_shares: tuple[float, ...]
    case_information: tuple[float, ...]
    silent_share: float
    by_sign: Array

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `bittally meter --json` prints."""
        return dict(to_json_value(self))

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row per sign."""
        import pandas as pd

        columns = {
            "total_information": self.by_sign,
            "guess_cap": compute_max_guess_probability(self.by_sign),
        }
        return pd.DataFrame(columns).rename_axis("sign")

    def format_rows(self) -> list[tuple[str, str]]:
        is_sampled = self.metered_players < self.players
        selection = f"a random {self.metered_players:,}" if is_sampled else "all"
        noise = f" ± {self.information_error:.2g}" if self.information_error else ""
        short = f"xy ≤ {self.long_bits:g} bits, class"
        cases = (
            f"xy > {self.long_bits:g} bits",
            f"{short} ≤ {self.small_class:g} pairs",
            f"{short} > {self.small_class:g} pairs",
        )
        parts = zip(cases, self.case_shares, self.case_information, strict=True)
        return [
            ("protocol", self.protocol),
            ("instance", f"{len(self.by_sign):,} hidden signs, gamma={self.gamma:g}"),
            ("players", f"{self.players:,} ({selection} metered, with their coins fixed)"),
            ("message", f"{self.message_bits:.4g} bits"),
            ("information", f"{self.information:.4g}{noise} bits per sign and player"),
            ("from all players", f"at most {self.total_information:.4g} bits per sign"),
            ("guessing a sign", f"correct with probability at most {self.guess_cap:.3f}"),
            ("mean L1 error", f"at least {self.error_floor:.4g}, for any referee"),
            (
                "as xy/yx",
                f"{self.symmetrised_bits:.4g} bits long, "
                f"{self.symmetrised_information:.4g} bits per sign and player",
            ),
            *(
                (f"case {number}", f"{fraction:6.1%} of pairs, giving {bits:.4g} bits ({rule})")
                for number, (rule, fraction, bits) in enumerate(parts, 1)
            ),
            ("x = y", f"{self.silent_share:6.1%} of pairs, which reveal nothing"),
        ]


def meter(protocol: ProtocolLike, /, *, seed: int = 0, **settings: Any) -> InformationResult:
    """Measure a survey in which each player holds one sample.

    >>> round(meter("send-sample", n=1024, gamma=0.5, players=1000).guess_cap, 3)
    0.841

    Args:
        protocol: A `Survey`, or its name.
        seed: Determines the players' coins, and which players are examined if there are many.
        settings: The protocol's and its task's, and `gamma` (by default 2·eps for learning and
            eps for testing), `long_bits` (max(2, ¼·log₂ n)) and `small_class` (√n).

    Returns:
        The information per sign, and the bounds on the referee's error that it implies.
    """
    if settings.pop("source", "hard") != "hard":
        raise InputError("The meter measures on the hard instance; omit source=.")
    if "source.gamma" in settings:
        settings.setdefault("gamma", settings.pop("source.gamma"))
    meter_settings = MeterSettings.build(
        {name: settings.pop(name) for name in MeterSettings.get_setting_names() if name in settings}
    )
    experiment = configure(protocol, **settings)
    n, players = _validate_domain_size(experiment), int(experiment.public["players"])
    gamma = meter_settings.gamma or experiment.task.get_hard_instance_distance()
    assert gamma is not None
    long_bits = (
        max(2.0, math.log2(n) / 4) if meter_settings.long_bits is None else meter_settings.long_bits
    )
    small_class = math.sqrt(n) if meter_settings.small_class is None else meter_settings.small_class

    run_context = experiment.create_job(seed).run_context
    metered_count = min(players, _MAX_METERED_PLAYERS, _MAX_TABLE_ENTRIES // n)
    index = np.sort(
        run_context.derive_coins("meter").generator().choice(players, metered_count, replace=False)
    )
    with limit_blas_threads():
        messages, lengths = compute_message_tables(run_context, experiment.task, n, index)
    totals = _Accumulator(n, gamma, long_bits, small_class)
    by_player = np.array([totals.add_player(*rows) for rows in zip(messages, lengths, strict=True)])

    by_sign = totals.by_sign * players / metered_count * (1 - experiment.conditions.dropout)
    # Fano's bound is concave, so sampling noise would lower it; the mean can only raise it.
    guess_bounds = compute_max_guess_probability(
        by_sign if metered_count == players else np.array([by_sign.mean()])
    )
    pair_count = metered_count * (n // 2)
    deviation = (by_player - by_player[0]).std(ddof=1) if metered_count < players else 0.0
    return InformationResult(
        protocol=experiment.name,
        params={k: v for k, v in experiment.params.items() if k.split(".")[0] != "source"},
        seed=seed,
        gamma=gamma,
        players=players,
        metered_players=metered_count,
        information=float(by_player.mean()),
        information_error=float(deviation * math.sqrt(1 / metered_count - 1 / players)),
        total_information=float(by_sign.mean()),
        guess_cap=float(guess_bounds.mean()),
        error_floor=float(2 * gamma * (1 - guess_bounds.mean())),
        message_bits=float(lengths.mean()),
        symmetrised_bits=totals.symmetrised_bits / pair_count,
        symmetrised_information=totals.symmetrised_information / pair_count,
        long_bits=long_bits,
        small_class=small_class,
        case_shares=tuple((totals.case_pairs / pair_count).tolist()),
        case_information=tuple((totals.case_information / pair_count).tolist()),
        silent_share=totals.silent_pairs / pair_count,
        by_sign=by_sign,
    )


def _validate_domain_size(experiment: Experiment) -> int:
    """Return the domain size `n`, or raise `InputError` if the meter does not support it."""
    protocol, public = experiment.protocol, experiment.public
    steps = protocol.get_declared_steps()
    if not isinstance(protocol, Survey) or list(steps) != ["message"] or steps["message"].down:
        raise InputError(f"The meter needs a Survey, and {experiment.name} is interactive.")
    if experiment.task.get_hard_instance_distance() is None:
        raise InputError(f"The meter needs a learning or testing task; {experiment.name} has none.")
    if (sample_count := experiment.task.get_player_sample_count()) != 1:
        raise InputError(f"The meter needs samples_per_player=1; got {sample_count:,}.")
    n = int(public["n"])
    if n % 2 or n > MAX_METERED_SIZE:
        raise InputError(f"The meter needs an even n of at most {MAX_METERED_SIZE:,}; got {n:,}.")
    return n


@dataclass
class _Accumulator:
    """Totals over the players added so far."""

    n: int
    gamma: float
    long_bits: float
    small_class: float
    silent_pairs: int = 0
    symmetrised_bits: int = 0
    symmetrised_information: float = 0.0
    case_pairs: Array = dataclasses.field(default_factory=lambda: np.zeros(3))
    case_information: Array = dataclasses.field(default_factory=lambda: np.zeros(3))

    def __post_init__(self) -> None:
        self.by_sign = np.zeros(self.n // 2)
        self._table_cache: dict[bytes, tuple[Array, float, Array]] = {}

    def add_player(self, messages: Array, lengths: Array) -> float:
        """Add a player, and return its mean information per sign."""
        if (key := messages.tobytes()) not in self._table_cache:  # Many tables are equal.
            table = np.unique(messages, return_inverse=True)[1]
            symmetrized_information = float(
                compute_information(symmetrize_table(table), self.gamma).sum()
            )
            self._table_cache[key] = (
                compute_information(table, self.gamma),
                symmetrized_information,
                compute_class_sizes(table),
            )
        by_sign, symmetrized_information, sizes = self._table_cache[key]
        xy_bits = lengths[::2] + lengths[1::2]
        case = np.where(xy_bits > self.long_bits, 0, np.where(sizes <= self.small_class, 1, 2))
        self.by_sign += by_sign
        self.silent_pairs += int((messages[::2] == messages[1::2]).sum())
        self.symmetrised_bits += int(xy_bits.sum())
        self.symmetrised_information += symmetrized_information
        self.case_pairs += np.bincount(case, minlength=3)
        self.case_information += np.bincount(case, by_sign, minlength=3)
        return float(by_sign.mean())
