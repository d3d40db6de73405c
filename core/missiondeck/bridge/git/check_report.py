"""The report of a submission's checks. It is a signed Artifact, so its keys are a format."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.interface import BlobStore

REPORT_NAME = "check-report.json"
REPORT_MEDIA_TYPE = "application/vnd.missiondeck.check-report+json"
LOG_MEDIA_TYPE = "application/vnd.missiondeck.check-log"


class _ReportModel(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class ExecutedCheck(_ReportModel):
    command: str = Field(alias="command")
    # None if the command timed out.
    exit_code: int | None = Field(alias="exitCode")
    log_hash: str = Field(alias="log")
    sandbox: Literal["bubblewrap", "custom", "unsandboxed"] = Field(alias="sandbox")
    duration_milliseconds: int = Field(alias="durationMilliseconds")

    @property
    def has_passed(self) -> bool:
        return self.exit_code == 0

    @property
    def summary(self) -> str:
        if self.exit_code is None:
            outcome = "timed out"
        else:
            outcome = "passed" if self.has_passed else f"failed with exit code {self.exit_code}"
        suffix = ", unsandboxed" if self.sandbox == "unsandboxed" else ""
        return f"{self.command} {outcome}{suffix}"


class CheckReport(_ReportModel):
    format_name: Literal["missiondeck.check_report.v1"] = Field(alias="format")
    tree: str = Field(alias="tree")
    # The checkout that built the submission.
    host: str = Field(alias="host")
    # The tip of the adopted branch, if there is one.
    branch_tip: str | None = Field(alias="branchTip")
    checks: tuple[ExecutedCheck, ...] = Field(alias="checks")

    @classmethod
    def from_artifacts(cls, blobs: BlobStore, artifacts: Iterable[ArtifactRef]) -> Self | None:
        """Return the report in `artifacts`, or None. Raise `UnreadableFileError` if it is bad."""
        if not (ref := next((ref for ref in artifacts if ref.name == REPORT_NAME), None)):
            return None
        try:
            return cls.model_validate_json(read_verified_blob(blobs, ref.hash))
        except ValidationError as error:
            reason = f"is invalid: {format_validation_error(error)}"
            raise UnreadableFileError(REPORT_NAME, reason) from error

    def to_bytes(self) -> bytes:
        return canonicalize_json(self.model_dump(by_alias=True))


def read_log_tail(blobs: BlobStore, check: ExecutedCheck, max_bytes: int = 4000) -> str:
    """Return the end of the output of `check`, where a failure is usually explained."""
    return read_verified_blob(blobs, check.log_hash)[-max_bytes:].decode(errors="replace")
