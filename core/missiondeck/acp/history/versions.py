"""Lookup of a document's content at a given seq. An unknown version is None."""

import hashlib
from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import MARKDOWN_FILES, READINESS_FILE
from missiondeck.acp.history.git_versions import GitVersionSource
from missiondeck.acp.history.observations import VersionObservation, observe_documents
from missiondeck.acp.history.store import DocumentHistory
from missiondeck.acp.validation.readiness import ReadinessChecklist, parse_readiness
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.diffs import format_unified_diff


class DocumentVersion(NamedTuple):
    content: bytes
    source: Literal["logged", "seen", "git"]
    commit: str | None = None

    @property
    def text(self) -> str:
        return decode_document(self.content, "replace")

    @property
    def provenance(self) -> str:
        """A description of `source`, for display."""
        if self.commit:
            return f"as committed during this step, in {self.commit[:10]}"
        if self.source == "logged":
            return "as it was when this event was logged"
        return "as observed during this step, possibly edited after its event"


class DocumentVersions:
    """Finds versions in `history` and the current files, then in git, which runs on demand."""

    def __init__(
        self, collaboration: Collaboration, history: DocumentHistory | None = None
    ) -> None:
        self._collaboration = collaboration
        self._history = history
        self._git_source = GitVersionSource(collaboration)
        self.document_names = [
            *MARKDOWN_FILES,
            *(item.ref for item in collaboration.deliverables if item.type),
        ]
        self.recorded_observations = history.list_observations(collaboration) if history else []
        self._freeze_events = {
            event.doc: event for event in collaboration.events if event.name == "deliverable_frozen"
        }

    @cached_property
    def observations_by_name(self) -> dict[str, list[VersionObservation]]:
        """The recorded observations, then the current ones, by document name."""
        current_observations = observe_documents(
            self._collaboration, {item.name: item for item in self.recorded_observations}
        )
        observations_by_name = defaultdict(list)
        for observation in (*self.recorded_observations, *current_observations):
            observations_by_name[observation.name].append(observation)
        return observations_by_name

    def find_version(self, name: str, seq: int) -> DocumentVersion | None:
        """Return document `name` at event `seq`, or None if no source has that version."""
        if version := self.find_observed_version(name, seq) or self._find_frozen_version(name, seq):
            return version
        committed = self._git_source.find_version(name, seq)
        return DocumentVersion(committed[1], "git", committed[0]) if committed else None

    def find_observed_version(self, name: str, seq: int) -> DocumentVersion | None:
        """Like `find_version`, but use only observations."""
        observations = self.observations_by_name[name]
        covering_observations = [
            item for item in observations if item.first_seq <= seq <= item.last_seq
        ]
        for observation in covering_observations or [
            item for item in observations if item.observed_seq == seq
        ]:
            content = self._read_content(observation)
            if content is not None:
                return DocumentVersion(content, "logged" if covering_observations else "seen")
        return None

    def find_readiness(self, seq: int) -> ReadinessChecklist | None:
        version = self.find_version(READINESS_FILE, seq)
        return parse_readiness(version.text) if version else None

    def diff_with_previous(self, name: str, seq: int) -> list[str] | None:
        """Return the unified diff of `name` from `seq - 1` to `seq`; None if either is unknown."""
        before, after = self.find_version(name, seq - 1), self.find_version(name, seq)
        if before is None or after is None:
            return None
        return format_unified_diff(
            before.text, after.text, f"{name} at seq {seq - 1}", f"{name} at seq {seq}"
        )

    def _read_content(self, observation: VersionObservation) -> bytes | None:
        current_content = self._collaboration.documents.get(observation.name, b"")
        if hashlib.sha256(current_content).hexdigest() == observation.digest:
            return current_content
        return self._history.read_content(observation.digest) if self._history else None

    def _find_frozen_version(self, name: str, seq: int) -> DocumentVersion | None:
        """Return the current content if event `seq` froze `name` with a matching hash."""
        freeze_event = self._freeze_events.get(name)
        content = self._collaboration.documents.get(name)
        if freeze_event is None or content is None or freeze_event.seq != seq:
            return None
        has_matching_hash = hashlib.sha256(content).hexdigest() == freeze_event.sha256
        return DocumentVersion(content, "logged") if has_matching_hash else None
