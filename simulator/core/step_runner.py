"""Calls a step for a block: once with arrays, or once per player with plain values."""

import inspect
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from simulator.codes.batches import unstack
from simulator.core.error_context import add_error_context
from simulator.core.player import Player, StepInput
from simulator.core.player_cursor import create_cursor
from simulator.core.view import View
from simulator.errors import RunError

# The value received in a step that has no downlink.
NO_DOWNLINK = object()


def _finish_generator(generator: Generator[Any, Any, Any], decoded: Any) -> None:
    try:
        generator.send(decoded)
    except StopIteration:
        return
    raise RunError("A step sends one message, so it may yield only once")


class VectorizedStepRunner:
    """Calls a vectorized step once.

    Attributes:
        generators: The suspended calls of a step written as `decoded = yield message`.
    """

    def __init__(self, step: Callable[..., Any], task: View, step_input: StepInput) -> None:
        self._step, self._task, self._input = step, task, step_input
        self.generators: list[Generator[Any, Any, Any]] = []

    def start_step(self, received: Any) -> Any:
        """Return the batch of messages."""
        arguments = () if received is NO_DOWNLINK else (received,)
        message = self._step(self._task, Player(self._input), *arguments)
        if inspect.isgenerator(message):
            self.generators = [message]
            return next(message)
        return message

    def resume_step(self, decoded: Any) -> None:
        for generator in self.generators:
            _finish_generator(generator, decoded)


class PerPlayerStepRunner:
    """Calls a step for each player of a block. An error names the player and `location`."""

    def __init__(
        self,
        step: Callable[..., Any],
        task: View,
        step_input: StepInput,
        is_downlink_per_player: bool,
        location: str,
    ) -> None:
        self._step, self._task, self._input = step, task, step_input
        self._is_downlink_per_player, self._location = is_downlink_per_player, location
        self._cursor = create_cursor(step_input)
        self.generators: list[Generator[Any, Any, Any]] = []

    def start_step(self, received: Any) -> list[Any]:
        """Return the list of messages."""
        step, task, cursor = self._step, self._task, self._cursor
        if inspect.isgeneratorfunction(step):
            step = self._start_generator
        if received is NO_DOWNLINK:
            return self._call_with_context(cursor.map_step, step, task)
        player_count = len(self._input.link.index)
        values = unstack(received) if self._is_downlink_per_player else [received] * player_count
        return self._call_with_context(
            cursor.map_values, lambda value: step(task, cursor, value), values
        )

    def resume_step(self, decoded: Any) -> None:
        if self.generators:
            pairs = zip(self.generators, unstack(decoded), strict=True)
            self._call_with_context(
                self._cursor.map_values, lambda pair: _finish_generator(*pair), pairs
            )

    def _start_generator(self, *arguments: Any) -> Any:
        self.generators.append(self._step(*arguments))
        return next(self.generators[-1])

    def _call_with_context(self, loop: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
        try:
            return loop(*arguments)
        except Exception as error:
            index = np.array([self._cursor.index])
            raise add_error_context(error, self._location, self._input.round_index, index)  # noqa: B904
