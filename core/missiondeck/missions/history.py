"""A Group's Events as log entries, and the state of its Mission after any Event."""

from collections.abc import Iterator
from dataclasses import replace
from threading import Lock
from typing import NamedTuple, Self

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.approvals import revert_approved_state
from missiondeck.missions.domain.replay import validate_sequence
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.event_summary import format_event_summary
from missiondeck.missions.protocol.kinds import EventKind

_PAGE_SIZE = 1000
_SLOW_REPLAY_EVENT_COUNT = 2000


def format_verified_event_summary(source: MissionSource, mission_id: str, event: JsonObject) -> str:
    """Summarize `event`. Any Agent can store one, so an approval Event is checked first."""
    is_approval = event.get("kind") == EventKind.MISSION_APPROVED
    if is_approval and source.get_view(mission_id).approval_status in (None, "forged"):
        return "did not sign the FORGED Approval that this Event holds"
    return format_event_summary(event)


class HistoryEntry(NamedTuple):
    sequence: int
    occurred_at: str
    actor: str
    kind: str
    summary: str

    @classmethod
    def from_event(cls, source: MissionSource, mission_id: str, event: JsonObject) -> Self:
        """Convert `event`, whose envelope `source.list_events` has validated."""
        actor = ids.shorten_id(event["actor"]["id"])
        summary = format_verified_event_summary(source, mission_id, event)
        return cls(event["sequence"], event["occurredAt"], actor, event["kind"], summary)


class History:
    """Caches a Mission's log entries, and replays its Events on demand. Thread-safe."""

    def __init__(self, source: MissionSource, mission_id: str) -> None:
        self.source = source
        self.mission_id = mission_id
        self._entries: list[HistoryEntry] = []
        self._replay = source.open_replay(mission_id)
        self._lock = Lock()

    def list_entries(self, count: int) -> list[HistoryEntry]:
        """Return the entries of the first `count` Events."""
        with self._lock:
            self._entries += (
                HistoryEntry.from_event(self.source, self.mission_id, event)
                for event in self._read_events(len(self._entries), count)
            )
            return self._entries[:count]

    def is_slow_to_replay(self, sequence: int) -> bool:
        """Return whether replaying up to Event `sequence` warrants a progress message."""
        return sequence - self._replay.replayed_count > _SLOW_REPLAY_EVENT_COUNT

    def get_view_at(self, current_view: MissionView, sequence: int) -> MissionView:
        """Return the Mission as it was after Event `sequence`.

        A replay verifies no signature, so the approval status is taken from `current_view`.
        """
        if sequence == current_view.event_count:
            return current_view
        validate_sequence(sequence, current_view.event_count)
        view = self._replay.get_view_at(sequence)
        if not view.approval_status:
            return view
        is_approved = current_view.mission.state == "approved"
        return replace(
            view,
            mission=view.mission if is_approved else revert_approved_state(view.mission),
            approval_status=current_view.approval_status,
            fingerprint=current_view.fingerprint,
        )

    def _read_events(self, after: int, last: int) -> Iterator[JsonObject]:
        for start in range(after, last, _PAGE_SIZE):
            yield from self.source.list_events(
                self.mission_id, start, min(_PAGE_SIZE, last - start)
            )
