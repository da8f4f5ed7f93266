"""The verdicts, bounds and CPU times of the privacy rule of `check`.

Name sections to run only those: builtins, leaks, alarms.
"""

import re
import time
from collections import Counter
from pathlib import Path

from markdown_tables import print_row, print_selected_tables

from simulator import Protocol, configure
from simulator.audit import privacy_rule
from simulator.config import registry

SURVEYS = Path(__file__).parents[2] / "tests/simulator/audit/private_surveys.py"
LEAKS = [
    *(("FlipsBits", {"factor": 2, "privacy": level}) for level in (1, 4)),
    ("FlipsBitsPerPlayer", {"factor": 2, "privacy": 4, "n": 1024}),
    *(
        (name, {"factor": 1.25, "privacy": level})
        for name in ("RandomizedSample", "FlipsBits", "FlipsBitsPerPlayer", "AddsLaplaceNoise")
        for level in (1, 4)
    ),
    *(
        (name, {})
        for name in (
            *("UsesPublicCoins", "NoiselessHash", "NoiselessGroup", "ExposesOneElement"),
            *("LeaksThroughLength", "LeaksThroughSilence", "AsksTwice"),
        )
    ),
    ("AsksTwice", {"privacy": 4}),
]
ALARM_SEED_COUNT = 50


def examine_protocol(experiment, divisor=1, seed=0):
    """Return the status, the bound and the CPU seconds, for a claim of privacy/divisor."""
    job, start_time = experiment.create_job(seed), time.process_time()
    status, detail = privacy_rule.examine_privacy(job, experiment.protocol.privacy / divisor)
    bound = re.search(r"level is at least ([\d.]+\d)", detail)[1]
    return status, bound, f"{time.process_time() - start_time:.1f}"


def configure_builtins():
    for name in registry.get_names("protocol"):
        if field := Protocol.find(name).fields().get("privacy"):
            yield configure(name, players=2000, privacy=field.default or 4)


def report_builtins():
    print("protocol, privacy, status, bound, seconds, status if it declared 1/1.25 of its level")
    for experiment in configure_builtins():
        status_if_overstated = examine_protocol(experiment, divisor=1.25)[0]
        verdict = examine_protocol(experiment)
        print_row(experiment.name, experiment.protocol.privacy, *verdict, status_if_overstated)


def report_leaks():
    print("survey, settings, status, bound, seconds")
    for name, settings in LEAKS:
        experiment = configure(f"{SURVEYS}:{name}", players=2000, **settings)
        print_row(name, settings, *examine_protocol(experiment))


def report_alarms():
    """Statuses over many seeds. A fiftieth of the draws leaves the false-alarm bound unchanged."""
    privacy_rule._WORK_BUDGET /= 50
    for experiment in configure_builtins():
        statuses = (examine_protocol(experiment, seed=seed)[0] for seed in range(ALARM_SEED_COUNT))
        print_row(experiment.name, dict(Counter(statuses)))


if __name__ == "__main__":
    print_selected_tables(builtins=report_builtins, leaks=report_leaks, alarms=report_alarms)
