"""The manifest of a git submission. It is signed and stored in tags, so its bytes are a format."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.git.process import GitError

MANIFEST_NAME = "git-manifest.json"
MANIFEST_MEDIA_TYPE = "application/vnd.missiondeck.git-manifest+json"
PACK_NAME = "git-objects.pack"
PACK_MEDIA_TYPE = "application/x-git-packed-objects"

ObjectId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Sha256 = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
ChangeStatus = Literal["added", "modified", "deleted", "renamed"]


class _ManifestModel(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, validate_by_name=True
    )


class FileEntry(_ManifestModel):
    """One side of a change. A submodule pointer has no content, so no hash or size."""

    mode: Literal["100644", "100755", "120000", "160000"] = Field(alias="mode")
    object_id: ObjectId = Field(alias="objectId")
    content_hash: Sha256 | None = Field(alias="sha256")
    size: int | None = Field(alias="size")


class PathChange(_ManifestModel):
    """Paths are relative to the top of the repository, as `git.paths.format_path` gives them."""

    path: str = Field(alias="path")
    old_path: str | None = Field(alias="oldPath")
    before: FileEntry | None = Field(alias="before")
    after: FileEntry | None = Field(alias="after")

    @property
    def status(self) -> ChangeStatus:
        if self.before is None:
            return "added"
        if self.after is None:
            return "deleted"
        return "modified" if self.old_path is None else "renamed"


class BranchHistory(_ManifestModel):
    """The commits of an adopted branch, which a rebase lands one by one."""

    commit_count: int = Field(alias="commitCount", ge=2)
    # Paths that these commits change and then restore.
    transient_paths: tuple[str, ...] = Field(alias="transientPaths")


class GitManifest(_ManifestModel):
    format_name: Literal["missiondeck.git_manifest.v1"] = Field(alias="format")
    # None in a repository that had no commit.
    base: ObjectId | None = Field(alias="base")
    commit: ObjectId = Field(alias="commit")
    tree: ObjectId = Field(alias="tree")
    pack_hash: Sha256 = Field(alias="pack")
    changes: tuple[PathChange, ...] = Field(alias="changes")
    history: BranchHistory | None = Field(alias="history")

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse `content`. Raise `GitError` unless it is a manifest in canonical form."""
        try:
            manifest = cls.model_validate_json(content)
        except ValidationError as error:
            reason = format_validation_error(error)
            raise GitError(f"{MANIFEST_NAME} is invalid: {reason}.") from error
        # A duplicate key would let two readers of one signed document see different changes.
        if manifest.to_bytes() != content:
            raise GitError(f"{MANIFEST_NAME} is not in canonical form (RFC 8785).")
        return manifest

    def to_bytes(self) -> bytes:
        return canonicalize_json(self.model_dump(by_alias=True))

    @property
    def object_format(self) -> str:
        return "sha256" if len(self.commit) == 64 else "sha1"

    @property
    def changed_paths(self) -> set[str]:
        """Every path that differs from the base, including both names of a renamed file."""
        return {path for change in self.changes for path in (change.path, change.old_path) if path}
