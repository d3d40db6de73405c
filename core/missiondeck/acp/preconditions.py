"""Precondition checks for ACP operations, and the error that they raise."""

from collections.abc import Iterable

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE, PROTOCOL_FILE, format_value
from missiondeck.common.findings import Finding
from missiondeck.errors import MissiondeckError

_MAX_REPORTED_ERRORS = 10
_READ_ERROR_RULES = ("acp.file-missing", "acp.file-unreadable", "acp.encoding")


class AcpOperationError(MissiondeckError):
    """An operation on an ACP folder was rejected."""

    code = "ACP_REFUSED"


def require_no_errors(findings: Iterable[Finding]) -> None:
    """Raise `AcpOperationError` that lists the errors among `findings`, if there are any."""
    messages = [
        f"{finding.location}: {finding.message}"
        for finding in findings
        if finding.severity == "error"
    ]
    if len(messages) > _MAX_REPORTED_ERRORS:
        messages[_MAX_REPORTED_ERRORS:] = [f"and {len(messages) - _MAX_REPORTED_ERRORS:,} more"]
    if messages:
        raise AcpOperationError("; ".join(messages))


def get_read_errors(collaboration: Collaboration, *names: str) -> list[Finding]:
    """Return the findings that report one of the documents `names` as missing or unreadable."""
    paths = [collaboration.get_declared_paths()[name] for name in names]
    return [
        finding
        for finding in collaboration.findings
        if finding.rule in _READ_ERROR_RULES and finding.file in paths
    ]


def require_readable_state(collaboration: Collaboration) -> None:
    """Raise `AcpOperationError` unless the participants and the event log could be read."""
    if not collaboration.participants or EVENT_LOG_FILE not in collaboration.documents:
        paths = (f"{collaboration.path}/{PROTOCOL_FILE}", f"{collaboration.path}/{EVENT_LOG_FILE}")
        require_no_errors(finding for finding in collaboration.findings if finding.file in paths)


def require_participant(collaboration: Collaboration, participant: str) -> None:
    """Raise `AcpOperationError` unless protocol.json lists `participant`."""
    require_readable_state(collaboration)
    if participant not in collaboration.participants:
        participant_list = ", ".join(collaboration.participants)
        raise AcpOperationError(
            f"{format_value(participant)} is not a participant; "
            f"{PROTOCOL_FILE} lists {participant_list}"
        )


def require_utf8(*values: str) -> None:
    """Raise `AcpOperationError` if one of `values` contains a lone surrogate.

    Python decodes invalid UTF-8 in command-line arguments to lone surrogates.
    """
    for value in values:
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise AcpOperationError(
                f"{format_value(value)} is not UTF-8 text; check the terminal's encoding"
            ) from error
