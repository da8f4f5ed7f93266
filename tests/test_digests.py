"""A built-in protocol's messages and results change only together with its revision."""

import json

import pytest

from scripts.record_digests import DIGEST_DIRECTORY, compute_digest, matches_digest
from simulator import Protocol
from simulator.config import registry


@pytest.mark.parametrize("name", registry.get_names("protocol"))
def test_results_match_the_digest_of_the_current_revision(name):
    stored = json.loads((DIGEST_DIRECTORY / f"{name}.json").read_text())
    hint = f"Raise the revision of {name} and run: python scripts/record_digests.py {name}"
    assert Protocol.find(name).revision == stored["revision"], hint
    for expected in stored["cases"]:
        actual = compute_digest(name, expected["settings"])
        assert matches_digest(actual, expected), f"{actual} != {expected}. {hint}"
