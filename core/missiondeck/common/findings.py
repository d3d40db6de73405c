"""The result type shared by all validators."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "notice"]

_EXIT_CODES: dict[Severity, int] = {"error": 2, "warning": 1, "notice": 0}


class Finding(NamedTuple):
    """One rule violation. `rule` is a stable id; `message` gives the cause and the fix."""

    rule: str
    severity: Severity
    file: str
    line: int | None
    message: str

    @property
    def location(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def to_json(self) -> dict[str, object]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "file": self.file,
            "line": self.line,
            "message": self.message,
        }


def get_exit_code(findings: Iterable[Finding]) -> int:
    """Return 2 if `findings` has an error, 1 if it has a warning, otherwise 0."""
    return max((_EXIT_CODES[finding.severity] for finding in findings), default=0)
