"""What the owner must be told about the owner key: recoveries and unfinished replacements."""

from collections.abc import Iterator

from missiondeck.common.findings import Finding
from missiondeck.missions.keys.trust import TrustState
lazy from missiondeck.missions.keys.files import find_successor
lazy from missiondeck.missions.keys.history import RetiredKey


def list_recovery_notices(state: TrustState) -> list[str]:
    """Return one line for each recovery, latest first. These never expire or get dismissed."""
    return [
        f"{_format_recovery(retired)}. See: missiondeck key"
        for retired in (state.history.retired_keys if state.history else ())
        if retired.reason == "recovery"
    ]


def _format_recovery(retired: RetiredKey) -> str:
    return f"The owner key was recovered at {retired.retired_at[:16].replace('T', ' ')} UTC"


def _describe_recoveries(state: TrustState) -> list[str]:
    if state.history is None:
        return []
    retired_keys = state.history.retired_keys
    successors = [state.history.public_key, *(retired.public_key for retired in retired_keys)]
    return [
        f"{_format_recovery(retired)}: "
        f"{successor.fingerprint} replaced {retired.public_key.fingerprint} without its "
        "endorsement. If the owner did not do that, run: "
        f"missiondeck key recover --distrust {successor.fingerprint}"
        for retired, successor in zip(retired_keys, successors, strict=False)
        if retired.reason == "recovery"
    ]


def iter_key_findings(state: TrustState, location: str) -> Iterator[Finding]:
    for message in _describe_recoveries(state):
        yield Finding("key.recovered", "notice", location, None, message)
    key = state.keyring.current
    if history := state.unaccepted_history:
        message = (
            f"The store claims that {history.public_key.fingerprint} replaced the owner key "
            f"{key.fingerprint}, without a valid endorsement. If the owner confirms the new key, "
            "run: missiondeck join --owner-key PUBFILE"
        )
        yield Finding("key.unendorsed", "warning", location, None, message)
    elif successor := find_successor(key):
        message = (
            f"The owner key {key.fingerprint} was replaced on this machine by "
            f"{successor.fingerprint}, but is still valid in this workspace. "
            "Run here: missiondeck key rotate, or if the old key is lost: missiondeck key recover"
        )
        yield Finding("key.unfinished", "warning", location, None, message)
