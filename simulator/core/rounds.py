"""Assigns exchanges to rounds."""

from simulator.errors import RunError


class RoundCounter:
    """A round is a `yield` of an iterative referee, and otherwise an exchange. Set-up is round 0.

    Attributes:
        completed_count: The number of rounds that have ended.
    """

    def __init__(self, is_iterative: bool, max_rounds: int | None) -> None:
        self._is_iterative, self._max_rounds = is_iterative, max_rounds
        self._has_exchange = False
        self.completed_count = 0

    @property
    def next_index(self) -> int:
        """The round of the next exchange, unless that is set-up."""
        return self.completed_count + 1

    @property
    def active_index(self) -> int:
        """The round that an error in the referee is attributed to."""
        return self.next_index if self._is_iterative else max(1, self.completed_count)

    def mark_iterative(self) -> None:
        """Count yields from now on: the referee has returned a generator."""
        self._is_iterative, self._has_exchange = True, False

    def begin_exchange(self, is_setup: bool) -> int:
        """Return the round of a new exchange."""
        if is_setup:
            return 0
        round_index, self._has_exchange = self.next_index, True
        if not self._is_iterative:
            if self._max_rounds is not None and round_index > self._max_rounds:
                raise RunError(
                    f"The referee exceeded rounds={self._max_rounds} without an answer. "
                    "Yield an answer after each round, or increase rounds="
                )
            self.complete_round()
        return round_index

    def complete_round(self) -> int:
        """End the current round and return its index."""
        self._has_exchange = False
        self.completed_count += 1
        return self.completed_count

    def complete_run(self) -> None:
        """Count the exchanges after the last yield, if there are any, as a round."""
        if self._has_exchange:
            self.complete_round()
