"""Strategies that inject failures into Ray actors."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from simulator import Protocol, codes, exchange


class RandomWalk(Protocol):
    """Every reply depends on all the player's earlier ones, so lost or repeated steps change it."""

    failure_mode: str = ""
    failure_round: int = 7
    marker_file: str = ""  # The failure occurs only while this file is missing, and creates it.

    task, vectorized = "learning", True
    defaults = {"n": 8, "players": 8, "rounds": 12, "channel": "blackboard"}  # noqa: RUF012

    def state(self, task):
        return {"position": 0.0}

    def should_fail(self, failure_mode, round_):
        if self.failure_mode != failure_mode or round_ != self.failure_round:
            return False
        if self.marker_file:
            if Path(self.marker_file).exists():
                return False
            Path(self.marker_file).touch()
        return True

    @exchange(down=codes.Float32(), up=codes.Float32(), keep=True, setup=True)
    def scale(self, task, player, scale):
        return player.sample * scale

    @exchange(down=codes.Float32(), up=codes.Float64(), droppable=True)
    def walk(self, task, player, offset):
        if 5 in player.index:
            if self.should_fail("kill player", player.round):
                psutil.Process().kill()
            if self.should_fail("suspend actor", player.round):
                psutil.Process().suspend()
        move = player.private.normal("move") * player.last_down(self.scale) + len(player.board)
        player.state.position += move + player.last_up(self.scale) - offset
        return player.state.position

    def referee(self, task, players):
        players.ask(self.scale, 0.5)
        total = 0.0
        for round_ in range(1, 10**9):
            if self.should_fail("kill referee", round_):
                psutil.Process().kill()
            total += players.ask(self.walk, total / 50, who=players.sample(7)).mean()
            yield np.full(task.n, total)


class InfiniteLoop(Protocol):
    task = "learning"

    @exchange(up=codes.Bit())
    def answer(self, task, player):
        while player.index == 5 and player.round == 2:
            time.sleep(1)
        return 0

    def referee(self, task, players):
        while True:
            players.ask(self.answer)
            yield np.zeros(task.n)


class ReportProcessIds(Protocol):
    """Reports the process ID and the node ID of every player."""

    task = "learning"

    @exchange(up=codes.Record(codes.UInt(32), codes.UInt(32)))
    def report_ids(self, task, player):
        import ray

        return os.getpid(), int(ray.get_runtime_context().get_node_id()[:8], 16)

    def referee(self, task, players):
        process_ids, node_ids = players.ask(self.report_ids).values()
        return np.array([os.getpid(), *process_ids, *node_ids], float)


class CountWithKey(Protocol):
    """Counts with a `key=` that cannot run beside the players, in the second of two exchanges."""

    key: str = "random"

    task, vectorized = "learning", True
    defaults = {"n": 4, "players": 100}  # noqa: RUF012

    @exchange(up=codes.Below("n"))
    def report(self, task, player):
        return player.sample

    def referee(self, task, players):
        generator, lock = players.private.generator("key"), threading.Lock()
        keys = {
            "random": lambda batch: generator.integers(batch.values + 1),
            "unpicklable": lambda batch: batch.values * (not lock.locked()),
            "invalid": lambda batch: batch.values + 4 * (batch.index == 60),
        }
        counts = players.ask(self.report).counts(task.n)
        return (counts + players.ask(self.report).counts(task.n, keys[self.key])) / 200
