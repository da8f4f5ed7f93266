import hashlib
import json

import numpy as np
import pytest

from simulator import InputError, Protocol, RunError, Transcript, codes, exchange, replay, run
from simulator.core import frames


@pytest.fixture
def recorded_run(tmp_path):
    path = tmp_path / "run.bin"
    return path, run("send-sample", n=16, players=500, seed=3, transcript=path)


def rewrite_transcript(path, change):
    """Alter the file's objects and write them with a valid checksum."""
    with path.open("rb") as file:
        objects = list(frames.unpack_stream(file))[:-1]
    change(objects)
    body = b"".join(map(frames.pack, objects))
    path.write_bytes(body + frames.pack(hashlib.sha256(body).digest()))


def test_replay_in_a_fresh_process_needs_no_data(cli, spawn, tmp_path):
    (tmp_path / "counts.txt").write_text("a 5\nb 3\nc 1\n")
    original = cli("run send-sample source=counts.txt players=50 --transcript t.bin --json").json
    (tmp_path / "counts.txt").unlink()
    replayed = json.loads(spawn("replay t.bin --json").communicate(timeout=120)[0])
    assert replayed["bits"] == {"up": 100, "down": 0, "down_broadcast": 0, "total": 100}
    assert replayed["output"] == original["output"]


def test_a_run_stopped_at_its_target_replays(tmp_path):
    result = run("gd", until=1e-3, transcript=tmp_path / "t")
    replayed = replay(tmp_path / "t")
    assert (replayed.rounds, replayed.bits) == (result.rounds, result.bits)


def test_every_truncation_and_every_flipped_byte_fails(recorded_run):
    path, _ = recorded_run
    whole = path.read_bytes()
    for position in range(0, len(whole), 7):
        flipped = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        for damaged in (whole[:position], flipped):
            path.write_bytes(damaged)
            with pytest.raises(
                (RunError, InputError), match=r"truncated or altered|not a bittally"
            ):
                replay(path)


def modify_message(objects):
    reply = frames.unpack_reply(objects[2])
    objects[2] = frames.pack_reply(reply._replace(payload=b"\0" * len(reply.payload)))


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        (modify_message, "another answer"),
        (lambda objects: objects[-1]["bits"].update(up=1), "the file claims"),
        (lambda objects: objects.pop(-2), "ends in the middle"),
        (lambda objects: objects.insert(-1, objects[2]), "reply to no request"),
    ],
)
def test_a_resealed_forgery_fails(recorded_run, change, expected_error):
    rewrite_transcript(recorded_run[0], change)
    with pytest.raises(RunError, match=expected_error):
        replay(recorded_run[0])


def test_a_newer_format_is_rejected(recorded_run):
    rewrite_transcript(recorded_run[0], lambda objects: objects[0].update(version=99))
    with pytest.raises(InputError, match="newer bittally"):
        Transcript(recorded_run[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda header, name: header.update(protocol=name),
        lambda header, name: header["settings"].update(compressor=name),
    ],
)
def test_code_that_a_transcript_names_is_never_run(recorded_run, tmp_path, change):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    rewrite_transcript(
        recorded_run[0], lambda objects: change(objects[0], f"{tmp_path}/trap.py:Trap")
    )
    replayed = replay(recorded_run[0])
    assert (replayed.referee, replayed.bits) == ("unverified", recorded_run[1].bits)
    assert "runs no code" in replayed.reason
    assert not (tmp_path / "sprung").exists()


def test_a_users_protocol_replays_when_named(cli):
    cli("new mine.py")
    bits = cli("run mine.py:MyStrategy watched=2 --transcript t --json").json["bits"]
    unnamed, named = cli("replay t --json").json, cli("replay t mine.py:MyStrategy --json").json
    assert (unnamed["bits"], unnamed["referee"]) == (bits, "unverified")
    assert (named["bits"], named["referee"]) == (bits, "exact")


def test_other_files_and_earlier_transcripts_survive_a_bad_run(recorded_run, tmp_path):
    (tmp_path / "data.csv").write_text("precious")
    with pytest.raises(InputError, match="not a transcript"):
        run("send-sample", transcript=tmp_path / "data.csv")
    with pytest.raises(RunError):
        run("send-sample", max_bits=1, transcript=recorded_run[0])
    assert (tmp_path / "data.csv").read_text() == "precious"
    assert replay(recorded_run[0]).bits == recorded_run[1].bits
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "run.bin"]


def record_other_blas_kernel(objects):
    objects[0]["environment"]["blas"] = "openblas 0.3.0 Prescott"


def scale_answer(objects, factor):
    objects[-1]["answer"] = frames.pack(frames.unpack(objects[-1]["answer"]) * factor)


def test_rounding_is_tolerated_only_in_another_environment(recorded_run):
    path, result = recorded_run
    rewrite_transcript(path, lambda objects: scale_answer(objects, 1 + 1e-15))
    with pytest.raises(RunError, match="another answer"):
        replay(path)
    rewrite_transcript(path, record_other_blas_kernel)
    replayed = replay(path)
    assert (replayed.referee, replayed.bits) == ("rounded", result.bits)
    assert "blas was 'openblas 0.3.0 Prescott'" in replayed.reason


def test_large_deviation_in_another_environment_is_reported_as_unverified(recorded_run):
    path, result = recorded_run
    rewrite_transcript(path, record_other_blas_kernel)
    rewrite_transcript(path, lambda objects: scale_answer(objects, 1.001))
    replayed = replay(path)
    assert (replayed.referee, replayed.bits, replayed.ledger) == ("unverified", result.bits, None)
    assert "answer differs" in replayed.reason
    assert "Prescott" in replayed.reason
    assert "global" not in replayed.reason
    rewrite_transcript(
        path, lambda objects: objects[-1]["bits"].update(down=500, down_broadcast=500)
    )
    with pytest.raises(RunError, match="the file claims"):
        replay(path)


def test_other_settings_fail_in_every_environment(tmp_path):
    run("gd", step=0.1, rounds=3, transcript=tmp_path / "t")
    rewrite_transcript(tmp_path / "t", record_other_blas_kernel)
    assert replay(tmp_path / "t").referee == "exact"
    with pytest.raises(RunError, match="sent something other"):
        replay(tmp_path / "t", step=0.2)
    with pytest.raises(InputError, match="made with gd, not with sgd"):
        replay(tmp_path / "t", "sgd")


def test_edited_strategy_fails_in_every_environment(cli, tmp_path):
    source = (
        "from simulator import Protocol\n"
        "class Mine(Protocol.find('send-sample')):\n"
        "    def decide(self, task, inbox):\n"
        "        return inbox.counts(task.n) * 0 + [{}, {}]\n"
    )
    (tmp_path / "mine.py").write_text(source.format(0.5, 0.5))
    run("mine.py:Mine", n=2, players=9, transcript="t")
    rewrite_transcript(tmp_path / "t", record_other_blas_kernel)
    (tmp_path / "mine.py").write_text(source.format(0.25, 0.75))
    assert cli("replay t mine.py:Mine").status == 1


class SelectPlayers(Protocol):
    task, adaptive = "learning", True

    @exchange(down=codes.UInt(5), up=codes.UInt(3))
    def ping(self, task, player, received):
        return 1

    @exchange(down=codes.UInt(7))
    def notify(self, task, player, received):
        pass

    def referee(self, task, players):
        players.ask(self.ping, 3)
        players.ask(self.ping, 3, who=[1, 4])
        players.ask(self.notify, each=[1, 2, 3], who=range(3))
        players.ask(self.ping, 3, who=[])
        return np.full(task.n, 1 / task.n)


@pytest.mark.parametrize("channel", ["private", "broadcast"])
def test_recount_matches_hand_calculation_without_the_protocol(tmp_path, monkeypatch, channel):
    monkeypatch.setattr("simulator.core.transport.BLOCKS_PER_REQUEST", 1)
    run(SelectPlayers, n=2, players=5, blocks=2, channel=channel, transcript=tmp_path / "t")
    replayed = replay(tmp_path / "t")
    # The step costs 1 bit. Three exchanges select their players, at 1 bit for each of 5 players.
    up = 3 * (5 + 2)
    down = (1 + 5) * (5 + 2) + (1 + 7) * 3 + 3 * 5
    down_broadcast = (1 + 5) * 2 + 1 + 7 * 3 + 3 * 5
    total = up + (down if channel == "private" else down_broadcast)
    assert list(vars(replayed.bits).values()) == [up, down, down_broadcast, total]
    assert "15 downlink bits that select players" in replayed.reason


def test_setting_that_the_task_also_declares_is_recorded_for_the_protocol(tmp_path):
    class Shared(Protocol.find("send-sample")):
        eps: float = 0.5

        def decide(self, task, inbox):
            return np.array([self.eps, 1 - self.eps])

    run(Shared, n=2, players=9, transcript=tmp_path / "t", **{"protocol.eps": 0.25})
    assert replay(tmp_path / "t", Shared).referee == "exact"
