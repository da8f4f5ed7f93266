"""False alarms and power of identity-test and closeness-test at their default players.

Name sections to run only those: identity, closeness, cases.
"""

import numpy as np
from markdown_tables import print_row, print_selected_tables, run_trials

from simulator import configure
from simulator.tasks import Source

TRIAL_COUNTS, CASE_TRIAL_COUNT = {"identity-test": 1000, "closeness-test": 500}, 50
DEFAULTS = {"n": 256, "eps": 0.25}
SETTINGS = [
    *({"reference": name} for name in ("uniform", "zipf", "geometric", "sparse-support")),
    *(
        {"reference": name, "message_bits": bits}
        for name, bits in (("uniform", 2), ("uniform", 4), ("uniform", 6), ("geometric", 4))
    ),
]


class HeavyAndLight(Source):
    """Half of the probability is on 1,000 elements, which makes closeness hard at large n."""

    def weights(self, n, coins):
        return np.r_[np.full(1000, 1 / 1000), np.full(n - 1000, 1 / (n - 1000))]


class HalfOfLight(Source):
    """The reference with a random half of its light elements doubled and the others removed."""

    def perturb_reference(self, reference, coins):
        factors = coins.generator("half").permutation(np.resize([0, 2], len(reference) - 1000))
        return reference * np.r_[np.ones(1000), factors]


def measure_success(protocol, trial_count, **settings):
    return np.mean([result.succeeded for result in run_trials(protocol, trial_count, **settings)])


def report_errors(protocol, trial_count, label, far_source, **settings):
    false_alarms = 1 - measure_success(protocol, trial_count, **settings)
    power = measure_success(protocol, trial_count, source=far_source, **settings)
    players = configure(protocol, **settings).task.players
    print_row(f"`{protocol}`", label, f"{players:,}", f"{false_alarms:.3f}", f"{power:.3f}")


def report_tester(protocol):
    print("protocol, settings, players, false alarms, power")
    for settings in SETTINGS:
        label = " ".join(f"{name}={value}" for name, value in settings.items())
        report_errors(
            protocol, TRIAL_COUNTS[protocol], f"`{label}`", "hard", **DEFAULTS, **settings
        )
    settings = {"n": 20_000, "eps": 0.5, "reference": HeavyAndLight()}
    report_errors(
        protocol, TRIAL_COUNTS[protocol] // 5, "heavy and light", HalfOfLight(), **settings
    )


def report_cases():
    """The least power over the sparse cases of `cost`, on the zipf reference."""
    for protocol in ("identity-test", "closeness-test"):
        for bits in (None, 4):
            settings = DEFAULTS | {"reference": "zipf", "message_bits": bits}
            cases = configure(protocol, **settings).task.cases()
            powers = [
                measure_success(protocol, CASE_TRIAL_COUNT, **settings, **case.settings)
                for case in cases
                if case.settings["source"] == "sparse"
            ]
            print_row(protocol, bits, min(powers))


if __name__ == "__main__":
    print_selected_tables(
        identity=lambda: report_tester("identity-test"),
        closeness=lambda: report_tester("closeness-test"),
        cases=report_cases,
    )
