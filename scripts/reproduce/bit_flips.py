"""Flip single seeded bits in a transcript, a checkpoint and a study, and classify the outcomes.

Usage: python -m scripts.reproduce.bit_flips [FLIP_COUNT] [SEED]

Every second flip is in a nonzero byte, since most zero bytes of an SQLite file are unused.
"""

import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from simulator import BittallyError, Study, replay, run, sweep
from simulator.core import frames
from simulator.engines.checkpoint import Checkpoint
from simulator.studies.recovery import recover_study

SETTINGS = {"step": 0.1, "players": 3}
FORMATS = ("transcript", "checkpoint", "study")


def create_file(file_format, path):
    if file_format == "study":
        sweep("ef21", step=[0.1, 0.2], players=3, rounds=5, trials=10, jobs=1, out=path)
    else:
        run("ef21", rounds=12, **SETTINGS, **{file_format: path})


def read_file(file_format, path):
    """Everything that a user gets from the file."""
    if file_format == "transcript":
        return replay(path).to_dict()
    if file_format == "checkpoint":
        return run("ef21", rounds=14, **SETTINGS, checkpoint=path).to_dict()
    study = Study.open(path)
    return study.commands, study.experiments, [frames.pack(trial) for trial in study.trials]


def count_lost_trials(path, expected_trials):
    recovered_path = path.with_name("recovered")
    recovered_path.unlink(missing_ok=True)
    recover_study(path, recovered_path)
    trials = read_file("study", recovered_path)[2]
    if not set(trials) <= set(expected_trials):
        raise AssertionError("An altered trial was recovered.")
    return len(expected_trials) - len(trials)


def flip_bits(file_format, directory, flip_count, seed):
    """Counts of outcomes, and for a study the counts of trials that each recovery lost."""
    path, generator = Path(directory) / file_format, np.random.default_rng(seed)
    outcomes, lost_counts = Counter(), Counter()
    # every_seconds=0 saves before every request.
    with mock.patch.object(Checkpoint.__init__, "__defaults__", (0.0,)):
        create_file(file_format, path)
    original = np.frombuffer(path.read_bytes(), np.uint8)
    expected = read_file(file_format, path)
    for flip_index in range(flip_count):
        damaged = original.copy()
        position = generator.choice(np.flatnonzero(original) if flip_index % 2 else len(original))
        damaged[position] ^= 1 << int(generator.integers(8))
        path.write_bytes(damaged)
        try:
            outcome = "same result" if read_file(file_format, path) == expected else "DIFFERENT"
        except BittallyError as error:
            outcome = "error that names the file" if str(path) in str(error) else f"OTHER: {error}"
            if file_format == "study":
                lost_counts[count_lost_trials(path, expected[2])] += 1
        except Exception as error:
            outcome = f"TRACEBACK at byte {position}: {error!r}"
        outcomes[outcome] += 1
    return outcomes, lost_counts


def main(flip_count=1002, seed=0):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for file_format in FORMATS:
            outcomes, lost_counts = flip_bits(file_format, directory, -(-flip_count // 3), seed)
            print(f"{file_format}: {dict(outcomes)}")
            for lost_count, recovery_count in sorted(lost_counts.items()):
                print(f"  {recovery_count} recoveries lost {lost_count} of 20 trials")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
