"""Value types that records and Event payloads share. Their JSON keys are a released format."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from missiondeck.missions.protocol.documents import EvidenceResult

Role = Literal["mission_owner", "coordinator", "worker", "reviewer", "observer"]
MembershipState = Literal["provisional", "active", "ended"]


class StoredModel(BaseModel):
    """An immutable stored value. Derive a changed one with `copy.replace`."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )

    def __replace__(self, **changes: Any) -> Self:
        # Twice as fast as pydantic's version, which would dominate the time of a replay.
        clone = object.__new__(type(self))
        clone.__setstate__(
            {
                "__dict__": self.__dict__ | changes,
                "__pydantic_fields_set__": self.model_fields_set | changes.keys(),
                "__pydantic_extra__": None,
                "__pydantic_private__": None,
            }
        )
        return clone

    def to_stored_json(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class ChangeSourceRef(StoredModel):
    """An external source of a Mission's changes: its workspace-relative path, and its host."""

    path: str
    host: str


class ArtifactRef(StoredModel):
    hash: str
    name: str
    media_type: str
    size: int | None = None
    work_id: str | None = None
    producer: str | None = None


class EvidenceSummary(StoredModel):
    """The fields of an Evidence document that a review shows. Its Event has the signed one."""

    type: str
    criterion_ids: tuple[str, ...]
    method: str
    result: EvidenceResult
    author_id: str = Field(validation_alias="by", serialization_alias="by")
    artifact_hashes: tuple[str, ...] = ()
    # If true, the level is self-reported. If false, `evidence.grade_evidence` derives the level.
    self_reported: bool = False
