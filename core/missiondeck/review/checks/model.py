"""The result of one check.

The cause texts and `fingerprint_data` of a waivable check are hashed into its id, which a waiver
signs. They are therefore a stored format: rewording one detaches the waivers in existing Approvals.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from missiondeck.crypto.hashing import compute_digest

_ID_DIGEST_LENGTH = 16


class Cause(NamedTuple):
    """One reason for a no-go. `kind` and `target` identify the object that it concerns."""

    text: str
    kind: Literal["mission", "work", "artifact", "folder", "criterion", "receipt"]
    target: str


class Check(NamedTuple):
    """A waivable no-go's `id` ends in a digest of its causes, so no waiver covers a later one."""

    id: str
    name: str
    go: bool
    detail: str
    causes: tuple[Cause, ...] = ()
    waivable: bool = False
    # A command to run after fixing the cause of a no-go.
    recovery_command: str | None = None
    # What the owner should know, although it does not affect `go`.
    observations: tuple[Cause, ...] = ()
    # The Artifacts that hold the output of an executed check.
    log_hashes: tuple[str, ...] = ()

    @property
    def base_id(self) -> str:
        """`id` without its digest. It stays the same when the causes change."""
        return self.id.partition(":")[0]


def build_hard_check(name: str, causes: Iterable[Cause], go_detail: str = "") -> Check:
    """Build a check that cannot be waived. It is go, with `go_detail`, if `causes` is empty."""
    causes = tuple(causes)
    if not causes:
        return Check(name, name, go=True, detail=go_detail)
    suffix = f" (and {len(causes) - 1} more)" if len(causes) > 1 else ""
    return Check(name, name, go=False, detail=causes[0].text + suffix, causes=causes)


def build_waivable_check(
    name: str, causes: Iterable[Cause], go_detail: str = "", fingerprint_data: object = ()
) -> Check:
    """Build a check whose waiver is valid only for these `causes` and this `fingerprint_data`."""
    check = build_hard_check(name, causes, go_detail)
    if check.go:
        return check
    cause_texts = [cause.text for cause in check.causes]
    digest = compute_digest(ascii([cause_texts, fingerprint_data]).encode())
    return check._replace(id=f"{name}:{digest[-_ID_DIGEST_LENGTH:]}", waivable=True)
