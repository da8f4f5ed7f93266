"""Trials and Markdown output for the scripts that reproduce the manual's protocol tables."""

import sys

from simulator import configure, run


def run_trials(protocol, trial_count, **settings):
    """Yield the results of trials 0 … trial_count − 1 at seed 0."""
    experiment = configure(protocol, **settings)
    for trial in range(trial_count):
        yield run(experiment, trial=trial)


def print_row(*values):
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_selected_tables(**printers):
    """Call the printers that the command line names; by default all."""
    for name in sys.argv[1:] or printers:
        print(name)
        printers[name]()
