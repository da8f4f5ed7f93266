"""Setting keys, axes, users' estimation tasks, and the messages for common scripting errors."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from protocols.learning.send_sample import SendSample
from simulator import InputError, RunError, Task, bound, configure, run, setting
from simulator.studies.grid import expand_grid
from simulator.tasks import Estimation, Learning
from simulator.tasks.dropout import compute_players_to_ask


class Smoothed(SendSample):
    """Declares the task's `eps` and the network's `link` for its own purposes."""

    eps: float = 0.5
    link: str = "logit"

    def decide(self, task, inbox):
        counts = inbox.counts(task.n) + self.eps
        return counts / counts.sum()


def make_survey(decide):
    return type("Mine", (SendSample,), {"decide": lambda self, task, inbox: decide(inbox)})


def test_colliding_settings_have_separate_keys_and_params_repeat_the_run():
    result = run(Smoothed, n=8)
    keys = ("eps", "protocol.eps", "link", "protocol.link")
    assert [result.params[key] for key in keys] == [0.1, 0.5, "rack", "logit"]
    assert run(Smoothed, **result.params).to_dict() == result.to_dict()


def test_each_key_sets_only_its_owner():
    experiment = configure(Smoothed, eps=0.2, **{"protocol.eps": 3})
    assert (experiment.task.eps, experiment.protocol.eps) == (0.2, 3)
    changed = experiment.changed(eps=0.4)
    assert (changed.task.eps, changed.protocol.eps) == (0.4, 3)
    assert configure(Smoothed(eps=3), eps=0.2).get_explicit_settings() == {
        "eps": 0.2,
        "protocol.eps": 3,
    }
    grid = expand_grid([Smoothed, "send-sample"], {"protocol.eps": np.array([1, 2])})
    assert [e.params.get("protocol.eps") for e in grid] == [1, 2, None]


def test_shared_name_alone_is_rejected_with_the_other_key():
    with pytest.raises(InputError, match=r"eps= sets the task's setting.*protocol\.eps="):
        configure(Smoothed, eps=0.2)
    with pytest.raises(InputError, match=r"Unknown setting 'task\.n'"):
        configure(Smoothed, **{"task.n": 4})


def test_task_setting_named_like_one_of_the_run_has_its_own_key():
    class Staged(Learning):
        rounds: int = 3

    params = configure("send-sample", task=Staged).params
    assert (params["task.rounds"], params["rounds"]) == (3, 10_000)


@pytest.mark.parametrize("convert", [np.array, pd.Series, tuple, list])
def test_sequences_are_axes_of_scalar_settings(convert):
    axes = {"n": convert([4, 8]), "source": "zipf", "source.exponent": convert([0.5, 2])}
    grid = [(e.params["n"], e.params["source.exponent"]) for e in expand_grid("send-sample", axes)]
    assert grid == [(4, 0.5), (4, 2), (8, 0.5), (8, 2)]
    assert [e.task.points for e in expand_grid("active-cones", {"points": convert([9, 99])})] == [
        9,
        99,
    ]
    bounds = bound(n=convert([64, 1024]), eps=0.1)
    assert list(bounds) == [bound(n=64, eps=0.1), bound(n=1024, eps=0.1)]
    assert bounds.to_frame()["n"].tolist() == [64, 1024]


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        ("send-sample", {"source": np.array([0.5, 0.25, 0.25])}),
        ("send-sample", {"source": np.array([1, 2, 2, 3])}),
        ("active-cones", {"points": np.array([[1, 2], [3, 4]]), "weights": np.array([1, 2])}),
        ("coins", {"source.biases": np.array([0.2, 0.7])}),
        ("gd", {"data": (np.eye(12), np.arange(12) % 2)}),
    ],
)
def test_data_and_tuple_settings_stay_one_value(protocol, settings):
    assert len(expand_grid(protocol, settings)) == 1


@pytest.mark.parametrize(("reply_count", "dropout"), [(1, 0.6), (7, 0.1), (20_000, 0.6)])
def test_players_to_ask_is_the_binomial_quantile(reply_count, dropout):
    count = compute_players_to_ask(reply_count, dropout)
    too_few, enough = stats.binom.sf(reply_count - 1, [count - 1, count], 1 - dropout)
    assert too_few < 0.999 <= enough


@pytest.mark.parametrize(
    "protocol", ["send-sample", "grouping", "collision-test", "junta-test", "coins", "mixture"]
)
def test_default_players_allow_for_dropout(protocol):
    ratio = configure(protocol, dropout=0.6).task.players / configure(protocol).task.players
    assert 2.5 < ratio < 2.7


def test_dropout_changes_neither_given_players_nor_shards_nor_limits():
    assert configure("send-sample", players=50, dropout=0.6).task.players == 50
    assert configure("gd", dropout=0.6).task.players == configure("gd").task.players
    assert configure("unique-test", n=256, dropout=0.9).task.players == 255
    with pytest.raises(InputError, match="players must be at most"):
        configure("send-sample", dropout=1 - 1e-10)


class Entropy(Estimation):
    def score(self, truth, answer):
        return {"error": abs(answer - stats.entropy(truth.probabilities, base=2))}


def test_estimation_task_needs_only_a_score():
    constant = make_survey(lambda inbox: 2.75)
    result = run(constant, task=Entropy, n=8, eps=0.3, players=10)
    assert (result.metrics["error"], result.succeeded) == (pytest.approx(0.25), True)
    assert not run(constant, task=Entropy, n=8, eps=0.2, players=10).succeeded
    for case in result.experiment.task.cases():
        for experiment in expand_grid(constant, {"task": Entropy, "n": 8, **case.settings}):
            assert run(experiment, players=10).output == 2.75


def test_signed_error_is_rejected():
    class Signed(Estimation):
        def score(self, truth, answer):
            return {"error": answer - 3}

    with pytest.raises(InputError, match="not negative"):
        run(make_survey(lambda inbox: 0), task=Signed, players=10)


def test_importing_the_tasks_package_loads_no_task():
    program = "import sys, simulator.tasks; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("decide", "expected_hint"),
    [
        (np.bincount, r"inbox\.values\(\) for an array"),
        (np.mean, r"inbox\.values\(\) for an array"),
        (np.array, r"inbox\.values\(\) for an array"),
        (len, r"inbox\.count"),
        (lambda inbox: inbox[0], r"inbox\.values\(\) for an array"),
        (lambda inbox: inbox == 1, r"inbox\.values\(\) for an array"),
        (lambda inbox: [np.zeros(4)[message] for message in inbox], "for message in inbox.values"),
        (lambda inbox: ["abcd"[message] for message in inbox], "for message in inbox.values"),
        (lambda inbox: [message == 1 for message in inbox], "for message in inbox.values"),
        (lambda inbox: [1 for message in inbox if message], "for message in inbox.values"),
        (lambda inbox: np.bincount(list(inbox)), "for message in inbox.values"),
        (sum, "for message in inbox.values"),
        (Counter, "for message in inbox.values"),
    ],
)
def test_replies_used_as_messages_give_hint(decide, expected_hint):
    with pytest.raises(RunError, match=expected_hint) as raised:
        run(make_survey(decide), n=4, players=100)
    assert "\n" not in str(raised.value)


def test_assigning_to_self_gives_hint():
    class InStep(SendSample):
        def message(self, task, player):
            self.k = 3

    class InConstructor(SendSample):
        def __init__(self, k=3):
            self.k = k

    for protocol in (InStep, InConstructor):
        with pytest.raises(RunError, match=r"cannot assign self\.k.*`k: int = \.\.\.`"):
            run(protocol, players=4)


def test_setting_without_an_annotation_gives_hint():
    class Plain(SendSample):
        width = 0.5

    with pytest.raises(InputError, match=r"Plain\.width needs a type annotation.*width: float"):
        run(Plain, width=2)
    with pytest.raises(InputError, match=r"Declared\.k needs a type annotation.*k: int"):

        class Declared(Task):
            k = setting(3, "a count")


@pytest.mark.parametrize(
    ("read", "expected_hint"),
    [(lambda self, task: self.n, r"as task\.n"), (lambda self, task: task.k, r"as self\.k")],
)
def test_setting_read_from_the_wrong_owner_gives_hint(read, expected_hint):
    with pytest.raises(RunError, match=expected_hint):
        run(type("Mine", (SendSample,), {"code": read}), players=4)


@pytest.mark.parametrize("arguments", ["n 100", "n = 100", "n= 100", "n =100", "n: 100"])
def test_setting_with_spaces_gives_hint(cli, arguments):
    finished = cli(f"run send-sample {arguments}")
    assert (finished.status, finished.err.split()[-1]) == (2, "n=100.")


def test_helper_named_protocols_gives_hint(cli, tmp_path):
    (tmp_path / "protocols.py").write_text("class Base: pass\n")
    (tmp_path / "mine.py").write_text("from protocols import Base\n")
    finished = cli("run mine.py:Base")
    assert finished.status == 2
    assert "rename it, for example to my_protocols.py" in finished.err


def test_script_beside_its_own_protocols_module_gives_hint(tmp_path):
    (tmp_path / "protocols.py").write_text("")
    (tmp_path / "script.py").write_text("from simulator import run\nrun('send-sample')\n")
    finished = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True)
    assert b"rename it, for example to my_protocols.py" in finished.stderr.splitlines()[-1]
