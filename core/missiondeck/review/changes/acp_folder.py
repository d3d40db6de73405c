"""The change source for ACP folders, whose files the bridge pins as Artifacts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from missiondeck.common.filesystem import StrPath
from missiondeck.crypto.hashing import compute_digest
from missiondeck.errors import convert_to_incomplete
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.review.changes.source import ChangeSource, VerificationError
from missiondeck.review.checks.model import Cause, Check, build_hard_check, build_waivable_check
from missiondeck.text import format_count
lazy from missiondeck.acp.files.undeclared import find_undeclared_files
lazy from missiondeck.acp.folder import read_folder
lazy from missiondeck.acp.rounds import can_start_new_round
lazy from missiondeck.acp.steering import find_next_round_path, start_new_round
lazy from missiondeck.bridge.drift import LinkedFolderState, list_folder_states
lazy from missiondeck.bridge.follow import sync_or_raise
lazy from missiondeck.bridge.pinning import (
    build_folder_link,
    compute_file_hashes,
    list_gate_texts,
    serialize_manifest,
)
lazy from missiondeck.missions.domain.approvals import build_stale_revision_error
lazy from missiondeck.missions.domain.view import MissionView
lazy from missiondeck.missions.interfaces import MissionOwner
lazy from missiondeck.missions.protocol.documents import Approval
lazy from missiondeck.missions.protocol.references import ArtifactRef
lazy from missiondeck.missions.storage.project_paths import resolve_project_path
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.review.changes.comparison import (
    FileChange,
    compare_artifacts,
    list_added_files,
    read_stored_version,
)
lazy from missiondeck.review.changes.model import ChangeSet
lazy from missiondeck.review.scope import ReviewScope


@dataclass(frozen=True)
class AcpFolderSource:
    """A `ChangeSource` for the folders of a Mission and of its approved descendants."""

    workspace: Workspace
    view: MissionView
    folders: tuple[LinkedFolderState, ...]

    @classmethod
    def discover(cls, scope: ReviewScope) -> Self | None:
        if (workspace := scope.source.workspace) is None:
            return None
        folders = tuple(
            folder for view in scope.covered_views for folder in list_folder_states(workspace, view)
        )
        return cls(workspace, scope.view, folders) if folders else None

    def select_snapshot(self, artifacts: Sequence[ArtifactRef]) -> list[ArtifactRef]:
        work_ids = {item.id for item in self.view.work_items if item.change_source}
        return [artifact for artifact in artifacts if artifact.work_id in work_ids]

    def diff_snapshots(
        self, before: Sequence[ArtifactRef], after: Sequence[ArtifactRef]
    ) -> list[FileChange]:
        # Pinned names are relative to the folder, so they also match across rounds.
        return compare_artifacts(before, after)

    def list_changes(self, snapshot: Sequence[ArtifactRef]) -> ChangeSet:
        return ChangeSet("", list_added_files(self.workspace.blobs, snapshot))

    def read_version(self, content_hash: str) -> bytes | None:
        return read_stored_version(self.workspace.blobs, content_hash)

    def detect_drift(self) -> Iterator[Check]:
        for folder in self.folders:
            yield _check_folder(folder)._replace(
                name=PurePosixPath(folder.link.path).name or "folder",
                recovery_command="missiondeck sync",
            )
        if self.view.mission.change_source and any(folder.collaboration for folder in self.folders):
            yield self._check_gates()

    def can_request_changes(self) -> bool:
        """Only an adopted folder gets a new round. Otherwise the Coordinator plans the rework."""
        return self.view.mission.change_source is not None and bool(self._list_own_folders())

    def request_changes(self, owner: MissionOwner, revision: int, feedback: str) -> Path | None:
        mission, folders = self.view.mission, self._list_own_folders()
        if remote_folder := next((folder for folder in folders if folder.path is None), None):
            raise CommandRejectedError(
                "INVALID_STATE_TRANSITION",
                f"The folder {remote_folder.link.path} is on another host. "
                "Request changes on that host, where its next round must start.",
            )
        collaboration = folders[-1].collaboration
        if not (collaboration and collaboration.events and can_start_new_round(collaboration)):
            owner.request_changes(mission.id, revision, feedback)
            return None
        round_path = resolve_project_path(
            self.workspace.root, find_next_round_path(collaboration.path)
        )
        is_blocked = mission.state == "active" and collaboration.phase == "blocked"
        if is_blocked:
            # There is no submission to reject, so the feedback is posted as a directive.
            if revision != mission.revision:
                raise build_stale_revision_error(revision, mission)
            owner.post_message(mission.id, feedback)
        else:
            round_link = build_folder_link(self.workspace, round_path)
            owner.request_changes(mission.id, revision, feedback, round_link)
        with convert_to_incomplete(
            f"The change request is recorded, but the round in {round_path} could not start",
            f"Fix the cause, then run: missiondeck {'acp new-round' if is_blocked else 'sync'}",
            mission=mission.id,
        ):
            if is_blocked:
                start_new_round(collaboration.path, feedback, round_path)
            sync_or_raise(self.workspace, mission.id)
        return round_path

    @classmethod
    def can_verify(cls, path: StrPath) -> bool:
        return not os.path.isfile(path)

    @classmethod
    def verify_content(cls, approval: Approval, path: StrPath) -> int:
        collaboration, signed_hashes = read_folder(path), set(approval.artifact_hashes)
        hashes = compute_file_hashes(collaboration)
        prefix = f"{path} is not what was signed"
        if unsigned_names := [name for name in hashes if hashes[name] not in signed_hashes]:
            raise VerificationError(f"{prefix}: {', '.join(unsigned_names)} differs.")
        for finding in collaboration.findings:
            if finding.severity == "error":
                raise VerificationError(f"{prefix}: {finding.location} {finding.message}.")
        if compute_digest(serialize_manifest(hashes)) not in signed_hashes:
            raise VerificationError(f"{prefix}: its file names differ from the signed manifest.")
        return len(hashes)

    def _list_own_folders(self) -> list[LinkedFolderState]:
        group_id = self.view.mission.group_id
        return [folder for folder in self.folders if folder.work_item.group_id == group_id]

    def _check_gates(self) -> Check:
        adopted_gates = [criterion.description for criterion in self.view.mission.criteria]
        causes: list[Cause] = []
        for folder in self.folders:
            if not (folder.collaboration and folder.collaboration.gates):
                continue
            gates, path = list_gate_texts(folder.collaboration), folder.collaboration.path
            edits = [f"dropped “{gate}”" for gate in adopted_gates if gate not in gates]
            edits += [f"added “{gate}”" for gate in gates if gate not in adopted_gates]
            causes += (Cause(f"gates changed: {edit}", "folder", path) for edit in edits)
        go_detail = f"{format_count(len(adopted_gates), 'gate')}, as adopted"
        return build_waivable_check("gates", causes, go_detail)


def list_reviewed_folders(change_sources: Iterable[ChangeSource]) -> list[LinkedFolderState]:
    """Return the state of each ACP folder in `change_sources`, for display."""
    return [
        folder
        for change_source in change_sources
        if isinstance(change_source, AcpFolderSource)
        for folder in change_source.folders
    ]


def list_unsigned_deliverables(change_sources: Iterable[ChangeSource]) -> Iterator[str]:
    """Yield a sentence for each reviewed folder with undeclared files among its deliverables."""
    for folder in list_reviewed_folders(change_sources):
        if folder.collaboration and folder.is_pinned and not folder.error:
            undeclared = find_undeclared_files(folder.collaboration)
            if undeclared:
                names = undeclared.format_names()
                yield f"Undeclared in {folder.link.path}, so not reviewed or signed: {names}."


def get_folder_check_id(folder: LinkedFolderState) -> str:
    return f"folder.{ids.get_tag(folder.work_item.id)}.{folder.work_item.name}"


def _check_folder(folder: LinkedFolderState) -> Check:
    check_id, collaboration = get_folder_check_id(folder), folder.collaboration
    target = str(folder.path or folder.link.path)
    if folder.path is None:
        cause = Cause("on another host, so drift cannot be checked here", "folder", target)
        pinned_hashes = [artifact.hash for artifact in folder.work_item.artifacts]
        return build_waivable_check(check_id, [cause], fingerprint_data=pinned_hashes)
    if folder.error or collaboration is None:
        defect = folder.error or "cannot be read"
    elif folder.is_pinned:
        details = [f"[{collaboration.outcome}]", "unchanged"]
        if folder.conclusion and folder.conclusion.deferred_questions:
            details.insert(1, f"{len(folder.conclusion.deferred_questions)} deferred")
        return build_hard_check(check_id, [], " · ".join(details))
    elif not collaboration.valid:
        defect = "is invalid"
    elif participants := ", ".join(collaboration.waiting_for):
        defect = f"{collaboration.phase}, waiting for {participants}; not pinned yet"
    else:
        defect = f"{collaboration.phase}; not pinned yet"
    return build_hard_check(check_id, [Cause(defect, "folder", target)])
