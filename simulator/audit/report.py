"""What `check` finds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from simulator.audit.coverage import Coverage
from simulator.errors import RunError
from simulator.formatting import TableReprMixin

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["ok", "FAILED", "WARNING", "skipped"]
RULES = {
    "codes": "codes round-trip and are prefix-free",
    "repeatable": "equal seeds give equal results",
    "isolation": "a player's message does not depend on other players' data",
    "schedule": "an uncounted schedule ignores the data",
    "transcript": "the referee's answer follows from the transcript alone",
    "inputs": "the protocol reads no file, data set or internal state",
    "answer": "the answer depends on the data",
}


@dataclass(frozen=True)
class Finding:
    """The status of one rule for one protocol, with the violation or else the rule's summary."""

    protocol: str
    rule: str
    status: Status
    detail: str


@dataclass(frozen=True, repr=False)
class CheckReport(TableReprMixin):
    """One finding for each protocol and rule, and what was covered of each protocol's run.

    Attributes:
        findings: Each has a `protocol`, a `rule`, a `status` and a `detail`.
        coverage: The rounds and data variants that were examined, for each protocol.

    >>> report = CheckReport((Finding("mine", "codes", "FAILED", "not prefix-free"),))
    >>> [finding.rule for finding in report.failures], report.warnings
    (['codes'], [])
    """

    findings: tuple[Finding, ...]
    coverage: tuple[Coverage, ...] = ()

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "FAILED"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "WARNING"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": not self.failures,
            "findings": [vars(finding) for finding in self.findings],
            "coverage": [vars(coverage) for coverage in self.coverage],
        }

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.findings)

    def format_rows(self) -> list[tuple[str, str]]:
        rows = []
        for protocol in dict.fromkeys(finding.protocol for finding in self.findings):
            findings = [finding for finding in self.findings if finding.protocol == protocol]
            rows += [
                ("protocol", protocol),
                *((f.status, f"{f.rule}: {f.detail}") for f in findings),
            ]
            for coverage in self.coverage:
                if coverage.protocol == protocol:
                    lines = enumerate(coverage.format_lines())
                    rows += [("" if number else "covered", line) for number, line in lines]
        return [*rows, ("note", "This guards against mistakes. It is not a sandbox.")]


class CheckError(RunError):
    """A protocol broke a rule. `report` has every finding.

    Args:
        report: The report, whose failures become the message.

    >>> print(CheckError(CheckReport((Finding("mine", "codes", "FAILED", "not prefix-free"),))))
    mine breaks the rule 'codes': not prefix-free
    """

    def __init__(self, report: CheckReport) -> None:
        broken = [f"{f.protocol} breaks the rule {f.rule!r}: {f.detail}" for f in report.failures]
        super().__init__("\n".join(broken))
        self.report = report
