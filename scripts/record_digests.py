"""Record result digests: `python scripts/record_digests.py [--amend] NAME...`.

tests/test_digests.py compares every built-in protocol with its digest. A digest may change only
with the protocol's `revision`; `--amend` replaces that of a revision that is not released yet.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from simulator import Protocol, run
from simulator.runs.result import to_json_value

DIGEST_DIRECTORY = Path(__file__).parents[1] / "tests" / "digests"
DEFAULT_CASES = [{"rounds": 8}, {"rounds": 8, "seed": 1}]
LEDGER_COLUMNS = ("asked", "replied", "up", "down", "down_broadcast")
SAMPLED_VALUE_COUNT = 12


def flatten_values(value):
    """Return the scalars of nested lists and dictionaries, in order."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [scalar for item in value for scalar in flatten_values(item)]
    return [value]


def compute_digest(name, settings):
    """Return the ledger totals, evenly spaced output values and a checksum of all the others."""
    result = run(name, **settings)
    values = flatten_values(to_json_value(result.output))
    numbers = np.array([value for value in values if isinstance(value, int | float)], float)
    exchanges = result.ledger.exchanges
    return {
        "settings": settings,
        "ledger": {
            "rounds": result.rounds,
            "exchanges": len(exchanges),
            "queries": result.ledger.queries.total(),
            **{column: int(exchanges[column].sum()) for column in LEDGER_COLUMNS},
        },
        "output": [
            float(np.abs(numbers) @ np.sqrt(1 + np.arange(len(numbers)))),
            *values[:: -(-len(values) // SAMPLED_VALUE_COUNT)],
        ],
    }


def matches_digest(actual, expected):
    """Compare bits exactly, and floats with a tolerance for the rounding of other CPUs."""
    tolerance = [
        pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for value in expected["output"]
    ]
    return actual["ledger"] == expected["ledger"] and actual["output"] == tolerance


def record_digest(name, amend):
    path = DIGEST_DIRECTORY / f"{name}.json"
    revision = Protocol.find(name).revision
    stored = json.loads(path.read_text()) if path.exists() else {"revision": 0, "cases": []}
    cases = [case["settings"] for case in stored["cases"]] or DEFAULT_CASES
    digests = [compute_digest(name, settings) for settings in cases]
    if revision == stored["revision"] and not amend:
        if not all(map(matches_digest, digests, stored["cases"])):
            sys.exit(f"The results of {name} changed. Raise its revision above {revision}.")
        return
    lines = ",\n".join(map(json.dumps, digests))
    path.write_text(f'{{"revision": {revision}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        if argument != "--amend":
            record_digest(argument, "--amend" in sys.argv)
