"""`check`: runs a protocol several ways, to find information that travels uncounted."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simulator.audit.examination import Examination
from simulator.audit.fresh_process import prepare_worker
from simulator.audit.report import CheckError, CheckReport
from simulator.experiment import ProtocolLike, configure, route_settings, to_protocol_list
from simulator.studies.workers import Workers


def check(
    protocols: ProtocolLike | Sequence[ProtocolLike], /, *, seed: int = 0, **settings: Any
) -> CheckReport:
    """Test protocols against the accounting rules, over the run that the settings ask for.

    It guards against mistakes. It is not a sandbox, and code written to deceive it can.

    Args:
        protocols: One protocol or several: names, "file.py:Class", classes or instances.
        seed: Fixes the data and the coins.
        settings: As for `run`. Each protocol gets those that it or its task declares.

    Returns:
        A finding for each protocol and rule, and what was covered of each run.

    Raises:
        CheckError: If a rule is broken. Its `report` has every finding.

    >>> check("send-sample", n=16).failures
    []
    """
    protocol_list = to_protocol_list(protocols)
    settings_by_protocol = zip(protocol_list, route_settings(protocol_list, settings), strict=True)
    experiments = [configure(protocol, **given) for protocol, given in settings_by_protocol]
    for experiment in experiments:
        experiment.task.validate_protocol(experiment.protocol)
    findings, coverages = [], []
    with Workers(1) as player_worker, Workers(1) as referee_worker:
        # Started before any run, so that they inherit no environment variable from one.
        for worker in (player_worker, referee_worker):
            worker.submit(prepare_worker)
        for experiment in experiments:
            with tempfile.TemporaryDirectory(prefix="bittally-check-") as log_directory:
                new_findings, coverage = Examination(
                    experiment, seed, player_worker, referee_worker, Path(log_directory)
                ).run_rules()
            findings += new_findings
            coverages += [] if coverage is None else [coverage]
    report = CheckReport(tuple(findings), tuple(coverages))
    if report.failures:
        raise CheckError(report)
    return report
