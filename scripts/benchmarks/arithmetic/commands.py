"""The workload and the bare arithmetic of every command. All paths are in the working directory."""

import contextlib
import csv
import json
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arithmetic.learning import DOMAIN_SIZE, count_samples
from arithmetic.sampling import count_rows, create_generator, get_zipf_sampler, iterate_chunks

SWEEP_SIZES, SWEEP_PLAYERS = (8, 16), 1000
SWEEP = f"sweep send-sample n=8,16 source=zipf players={SWEEP_PLAYERS} --jobs 1"
METER_SIZE = 512


@dataclass(frozen=True)
class CommandCase:
    """The workload of one command.

    Attributes:
        arguments: The command line, with `{size}`. Files that it writes are named `output.*`.
        size: The value of `{size}` at scale 1.
        run_reference: Does the arithmetic for one size; None if the command has none.
        create_input: Takes the size and a function that runs a command line. It is not timed.
    """

    arguments: str
    size: int = 1
    run_reference: Callable[[int], object] | None = None
    create_input: Callable[[int, Callable[[str], None]], None] | None = None


def run_survey(player_count, n=DOMAIN_SIZE, generator=None):
    sampler = get_zipf_sampler(n)
    counts = count_samples(sampler, generator or create_generator(), player_count)
    return np.abs(counts / player_count - sampler.probabilities).sum()


def save_samples(player_count, path="output.samples"):
    sampler, generator = get_zipf_sampler(DOMAIN_SIZE), create_generator()
    counts = np.zeros(DOMAIN_SIZE, np.int64)
    with open(path, "wb") as file:
        for _, size in iterate_chunks(player_count):
            samples = sampler.draw_samples(generator, size)
            counts += np.bincount(samples, minlength=DOMAIN_SIZE)
            samples.astype(np.uint16).tofile(file)


def create_transcript(player_count, run_command):
    run_command(f"run send-sample n={DOMAIN_SIZE} players={player_count} --transcript transcript")
    save_samples(player_count, "samples")


def count_saved_samples(player_count):
    samples = np.fromfile("samples", np.uint16)
    return sum(
        np.bincount(samples[start : start + size], minlength=DOMAIN_SIZE)
        for start, size in iterate_chunks(player_count)
    )


def run_sweep(trial_count):
    generator = create_generator()
    rows = [
        (n, trial, run_survey(SWEEP_PLAYERS, n, generator))
        for trial in range(trial_count)
        for n in SWEEP_SIZES
    ]
    write_rows(rows)


def write_rows(rows):
    with contextlib.closing(sqlite3.connect("output.sqlite")) as connection, connection:
        columns = [f"column_{index}" for index in range(len(rows[0]))]
        connection.execute(f"CREATE TABLE trials ({', '.join(columns)})")
        connection.executemany(f"INSERT INTO trials VALUES ({','.join('?' * len(columns))})", rows)


def create_study(trial_count, run_command):
    if not Path("study.db").exists():
        run_command(f"{SWEEP} --trials {trial_count} --out study.db")


def read_study(columns="*"):
    with contextlib.closing(sqlite3.connect("study.db")) as connection:
        return connection.execute(f"SELECT {columns} FROM trials").fetchall()


def export_study(trial_count):
    rows = read_study("metrics, experiment, seed, trial, succeeded, rounds, bits_up, bits_total")
    with open("output.csv", "w", newline="") as file:
        csv.writer(file).writerows([*json.loads(row[0]).values(), *row[1:]] for row in rows)


def plot_study(trial_count):
    from matplotlib.figure import Figure

    rows = read_study("experiment, metrics")
    keys, errors = np.array([(key, json.loads(text)["l1_error"]) for key, text in rows]).T
    groups = [errors[keys == key] for key in np.unique(keys)]
    figure = Figure()
    figure.subplots().errorbar(SWEEP_SIZES, np.mean(groups, axis=1), np.std(groups, axis=1))
    figure.savefig("output.svg")


def save_cost(n, run_command):
    run_command(f"{CASES['cost'].arguments.format(size=n)} --out cost.json")


def repeat_cost_trials(n):
    """As many trials as the search took, all at its answer."""
    [cost], generator = json.loads(Path("cost.json").read_text()), create_generator()
    return [run_survey(cost["players"], n, generator) for _ in range(cost["total_trials"])]


def count_message_classes(player_count):
    """Each player's message for every element, and the two counts that its information needs."""
    generator, elements = create_generator(), np.arange(METER_SIZE)
    for _, size in iterate_chunks(player_count, 64):
        matrices = generator.integers(METER_SIZE, size=(3, size, 1))
        parities = np.bitwise_count(matrices & elements) & 1
        tables = parities[0] | parities[1] << 1 | parities[2] << 2
        is_split = np.repeat(tables[:, ::2] != tables[:, 1::2], 2, axis=1)
        count_rows(2 * tables + is_split, 16)


def create_table(row_count, run_command):
    values = create_generator().normal(size=(row_count, 10))
    np.savetxt("table.csv", values, "%.6f", ",", header=",".join("abcdefghij"), comments="")


SURVEY = f"send-sample n={DOMAIN_SIZE} source=zipf players={{size}}"
CASES = {
    "run": CommandCase(f"run {SURVEY} --transcript output.transcript", 3 * 10**6, save_samples),
    "replay": CommandCase("replay transcript", 3 * 10**6, count_saved_samples, create_transcript),
    "check": CommandCase(f"check {SURVEY}", 10**5, run_survey),
    "sweep": CommandCase(f"{SWEEP} --trials {{size}} --out output.db", 100, run_sweep),
    "export": CommandCase("export study.db --out output.csv", 100, export_study, create_study),
    "report": CommandCase("report study.db --out output.html", 100, plot_study, create_study),
    "recover": CommandCase(
        "recover study.db --out output.db", 100, lambda _: write_rows(read_study()), create_study
    ),
    "cost": CommandCase(
        "cost send-sample n={size} eps=0.1 source=zipf --trials 100 --jobs 1",
        400,
        repeat_cost_trials,
        save_cost,
    ),
    "meter": CommandCase(
        f"meter hashing n={METER_SIZE} message_bits=3 players={{size}}", 400, count_message_classes
    ),
    "inspect": CommandCase(
        "inspect table.csv target=j",
        20_000,
        lambda _: np.loadtxt("table.csv", delimiter=",", skiprows=1),
        create_table,
    ),
    "bound": CommandCase("bound n={size} eps=0.07", 10_000),
    "list": CommandCase("list"),
    "new": CommandCase("new output.py"),
}
