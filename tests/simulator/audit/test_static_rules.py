"""The parts of the `inputs` rule that inspect code without running it."""

import textwrap

import numpy as np
import pytest

from simulator import Protocol, codes, configure, cost, exchange, run, sweep
from simulator.audit.input_rule import _read_private_names, find_reference_violation
from simulator.audit.taint import find_tainted_names
from simulator.files import load_dataset, load_matrix


def find_tainted(source, reading_line):
    return set(find_tainted_names(textwrap.dedent(source).encode(), {}, {reading_line}, bool))


def test_taint_follows_globals_through_functions_but_not_locals_or_defaults():
    source = """\
        class UsesHelper:
            def referee(self): return get_scale()
        rows = read()
        scale = rows.std()
        def get_scale(): return scale
        class UsesLocal:
            defaults = {"data": rows}
            def referee(self): scale = 1; return scale
        """
    assert find_tainted(source, 3) == {"rows", "scale", "get_scale", "UsesHelper"}


def test_a_class_is_not_tainted_by_other_statements_of_its_main_block():
    source = """\
        if __name__ == "__main__":
            import numpy as np
            class Valid:
                def referee(self): return np.zeros(1)
            result = read()
        """
    assert find_tainted(source, 5) == {"result"}


@pytest.mark.parametrize("holds_data", [False, True])
def test_a_closure_over_the_data_is_found(holds_data):
    features = load_dataset("heart_scale").features
    table = features.T.copy() if holds_data else np.cos(np.arange(features.size))

    class HoldsTable(Protocol):
        def referee(self, task, players):
            return table.mean()

    violation = find_reference_violation(configure(HoldsTable).create_job())
    assert violation is None if not holds_data else "holds the data" in violation


def test_a_protocols_own_private_names_are_allowed():
    class Buffer:
        def __init__(self):
            self._data = []

    class UsesBuffer(Protocol):
        def referee(self, task, players):
            return Buffer()._data, f"{task.d}_pool"

    assert find_reference_violation(configure(UsesBuffer).create_job()) is None


@pytest.mark.parametrize("accessor", [configure, cost, run, sweep, load_dataset, load_matrix])
def test_a_reference_to_a_data_accessor_is_found(accessor):
    class CallsAccessor(Protocol):
        def referee(self, task, players):
            return accessor()

    assert f"calls {accessor.__name__}" in find_reference_violation(
        configure(CallsAccessor).create_job()
    )


def test_every_private_attribute_of_the_arguments_of_a_step_is_known():
    private_names = set()

    class CollectsNames(Protocol):
        @exchange(up=codes.Bit())
        def send_bit(self, task, player):
            private_names.update(get_private_attributes(player, player.shard, player.private))
            return 0

        def referee(self, task, players):
            replies = players.ask(self.send_bit)
            private_names.update(get_private_attributes(players, replies, task.coins))
            replies.values()
            return np.zeros(task.d)

    run(CollectsNames)
    assert len(private_names) > 5
    assert private_names <= _read_private_names()


def get_private_attributes(*objects):
    names = (name for value in objects for name in getattr(value, "__dict__", {}))
    return {name for name in names if name.startswith("_")}
