"""Heavy hitters: the task's keys and scores, and the prefix-extension protocol."""

import json
from collections import Counter

import numpy as np
import pytest

from protocols.learning.linear_hash import multiply_matrices
from protocols.private.oracle import SupportRates
from protocols.private.prefix_search import (
    PrefixSearch,
    compute_fingerprints,
    draw_fingerprint_table,
)
from simulator import Coins, InputError, Protocol, RunError, configure, run

COUNTS = {"a": 40, "b": 30, "c": 10, "d": 10, "e": 9, "f": 1}


def run_answer(answer, source=COUNTS, **settings):
    """Return the result of a protocol that gives `answer`."""

    class FixedAnswer(Protocol):
        task = "heavy-hitters"

        def referee(self, task, players):
            return answer

    return run(FixedAnswer, source=source, **settings)


@pytest.mark.parametrize(
    ("keys", "top", "recall", "precision"),
    [
        ("abc", 3, 1, 1),
        ("abd", 3, 1, 1),  # c and d tie for the last rank,
        ("acd", 3, 2 / 3, 2 / 3),  # but only one of them counts.
        ("az", 3, 1 / 3, 1 / 2),
        ("", 3, 0, 0),
        ("abcdef", 8, 1, 1),
    ],
)
def test_recall_and_precision_match_hand_calculation(keys, top, recall, precision):
    result = run_answer(dict.fromkeys(keys, 0.1), top=top)
    expected = {"miss_rate": 1 - recall, "recall": recall, "precision": precision}
    assert result.metrics == pytest.approx(expected)
    assert result.succeeded == (recall >= 0.75)


def test_output_lists_found_and_missed_keys():
    result = run_answer({"$z\n": 0.05, "a": 0.5}, top=2)
    assert result.output == [("a", 0.5), ("$z\n", 0.05)]
    assert result.experiment.task.describe(result.truth, result.output) == [
        "2 keys found",
        "a       0.5000     (truth 0.4000)",
        "'$z\\n'  0.05000    (truth 0.000)",
        "b       missed     (truth 0.3000)",
    ]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [([1, 2], "Expected a mapping"), ({1: 0.5}, "key_type=text"), (COUNTS, "at most top=3")],
)
def test_malformed_answers_are_rejected(answer, cause):
    with pytest.raises(RunError, match=cause):
        run_answer(answer, top=3)


def test_truncated_keys_are_merged_at_a_character_boundary():
    result = run_answer({"ab": 0.6}, {"abé": 3, "abü": 3, "c": 4}, top=1, key_bytes=3)
    assert result.metrics["recall"] == 1
    assert result.notes == ("Keys truncated to key_bytes=3: 2.",)


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("keys", "key_bytes"),
    [
        ([2**32 - 1, 0, 255], 4),
        ([2**64 - 1, 2**63, 2**63 + 1], 8),
        (["to", "too", "t"], 3),
        (["日本", "a\0", "a"], 6),
    ],
)
def test_keys_of_a_mapping_are_recovered_exactly(keys, key_bytes):
    source = Counter(dict(zip(keys, (6, 3, 1), strict=True)))
    result = run("heavy-hitters", source=source, top=3, players=3000 * key_bytes, dropout=0.2)
    assert result.params["key_bytes"] == key_bytes
    assert [key for key, _ in result.output] == keys
    # The standard deviations are below 0.021.
    assert [value for _, value in result.output] == pytest.approx([0.6, 0.3, 0.1], abs=0.09)
    assert json.loads(json.dumps(result.to_dict()))["output"][0][0] == keys[0]


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "text", "settings", "expected"),
    [
        ("log.csv", "id,port\n" + "1,443\n2,443\n3,80\n" * 9, {"source.column": "port"}, [443, 80]),
        (
            "log.csv",
            "id,delta\n" + "1,-1\n2,-1\n3,7\n" * 9,
            {"source.column": "delta"},
            ["-1", "7"],
        ),
        ("book.txt", "To be, to see, to be or to go, if I may.", {}, ["to", "be"]),
    ],
)
def test_keys_are_read_from_a_file(tmp_path, name, text, settings, expected):
    (tmp_path / name).write_text(text)
    result = run("heavy-hitters", source=tmp_path / name, top=2, players=20_000, **settings)
    assert [key for key, _ in result.output] == expected


@pytest.mark.statistical
def test_recall_matches_the_reference_simulation():
    # Independent binomial counts gave 0.74 in 60 trials; one trial's deviation is about 0.11.
    settings = {"privacy": 3, "players": 30_000, "candidates": 32, "significant_only": False}
    experiment = configure("heavy-hitters", **settings)
    results = [run(experiment, trial=trial) for trial in range(12)]
    assert np.mean([result.metrics["recall"] for result in results]) == pytest.approx(
        0.74, abs=0.14
    )
    assert (results[0].bits.up, results[0].bits.down, results[0].rounds) == (4 * 30_000, 0, 1)


@pytest.mark.statistical
def test_noise_alone_rarely_yields_a_key():
    experiment = configure("heavy-hitters", privacy=0.01, players=400)
    results = [run(experiment, trial=trial) for trial in range(10)]
    # Each run has a key with probability at most 0.05, so five do with probability below 10⁻⁴.
    assert sum(bool(result.output) for result in results) < 5
    assert any("Fewer than top=8 keys" in note for result in results for note in result.notes)


@pytest.mark.parametrize("bits", [1, 5, 6, 8, 11])
def test_search_counts_the_same_support_as_hashing_every_prefix(bits):
    coins, player_count = Coins("example"), 200
    table = draw_fingerprint_table(coins, 2)
    matrices = coins.for_players(np.arange(player_count)).words("matrix", bits).view(np.int64)
    reports = coins.generator().integers(2**bits, size=player_count)
    search = PrefixSearch(table, SupportRates(0.75, 2**-bits), beam_width=5, is_text=False)
    for _ in range(2):
        search.add_reports(matrices, reports)
        search.extend_prefixes()
    hashes = [
        multiply_matrices(matrices, np.full(player_count, fingerprint))
        for fingerprint in compute_fingerprints(search.prefixes, np.full(5, 1), table)
    ]
    assert search.support_counts.tolist() == (np.array(hashes) == reports).sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"samples_per_player": 2}, "one sample per player"),
        ({"source": ["a", "b"], "split_by": [0, 1]}, "omit split_by"),
        ({"players": 3}, "at least 4 players"),
        ({"candidates": 7}, "at least top=8"),
        ({"key_bytes": 1}, "256 random keys"),
        ({"key_bytes": 9}, "at most 8 for integer keys"),
        ({"source": [1, 70_000], "key_bytes": 2}, "70000 does not fit"),
        ({"source": ["a"], "key_type": "integer"}, "Use key_type=text"),
        ({"source": ["a" * 300]}, "300 bytes"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(InputError, match=cause):
        configure("heavy-hitters", **settings)


def test_no_replies_give_no_keys():
    assert run("heavy-hitters", players=10, dropout=1 - 1e-9).output == []


@pytest.mark.statistical
@pytest.mark.parametrize("container", ["list", "mapping", "file"])
def test_64_bit_keys_are_exact(container, tmp_path):
    keys = [2**63 + 5] * 3 + [2**64 - 1] * 2 + [7]
    path = tmp_path / "keys.csv"
    path.write_text("key\n" + "".join(f"{key}\n" for key in keys))
    source = {"list": keys, "mapping": {key: keys.count(key) for key in keys}, "file": path}
    result = run("heavy-hitters", source=source[container], top=3, players=20_000)
    assert [key for key, _ in result.output] == [2**63 + 5, 2**64 - 1, 7]
