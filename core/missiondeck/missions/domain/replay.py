"""Replays a Group's Events with the authority's reducers, to show any earlier state."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import cast

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.questions import Question, TextReader
from missiondeck.missions.domain.records import (
    Membership,
    Mission,
    Proposal,
    QuestionRecord,
    Record,
    WorkItem,
)
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import CommandRejectedError, StoreError
from missiondeck.missions.protocol.kinds import EventKind
lazy from missiondeck.missions.domain.reducers.dispatch import replay_event
lazy from missiondeck.missions.protocol.events import parse_event


class EventReplay:
    """Applies each Event once and keeps every record version, so any step is a binary search.

    The replay starts from `records`, which are the state after Event `start_sequence`.
    """

    def __init__(
        self,
        events: Iterable[JsonObject] = (),
        start_sequence: int = 0,
        records: Iterable[Record] = (),
    ) -> None:
        self.start_sequence = start_sequence
        self._state = DomainState()
        self._timestamps: list[str] = []
        self._versions: dict[tuple[type[Record], str], list[tuple[int, Record]]] = defaultdict(list)
        self._add_versions(start_sequence, records)
        self.apply_events(events)

    def __len__(self) -> int:
        return self.start_sequence + len(self._timestamps)

    def apply_events(self, events: Iterable[JsonObject]) -> None:
        """Apply the Group's next stored `events`, or raise `InvalidEventError`."""
        for document in events:
            overlay, sequence = DomainState(self._state), len(self) + 1
            event = parse_event(document, sequence)
            # A view has no Messages, so their records are neither built nor kept.
            if event.kind is not EventKind.MESSAGE_POSTED:
                replay_event(overlay, event)
            self._timestamps.append(event.occurred_at)
            self._add_versions(sequence, overlay.changed_records)

    def get_view_at(self, sequence: int, read_text: TextReader = lambda _: None) -> MissionView:
        """Return the Mission as it was after Event `sequence`. Its Approval is not verified."""
        validate_sequence(sequence, len(self))
        missions = self._list_records_at(Mission, sequence)
        if not missions:
            raise StoreError(f"No Event up to {sequence} creates a Mission. Run: missiondeck audit")
        proposals = self._list_records_at(Proposal, sequence)
        return MissionView(
            mission=missions[0],
            work_items=self._list_records_at(WorkItem, sequence),
            members=self._list_records_at(Membership, sequence),
            proposals=tuple(proposal for proposal in proposals if not proposal.work_id),
            questions=tuple(
                Question.from_record(record, read_text)
                for record in self._list_records_at(QuestionRecord, sequence)
            ),
            event_count=sequence,
            updated_at=self._timestamps[sequence - self.start_sequence - 1],
            approval_status="unverified" if missions[0].approval else None,
        )

    def _add_versions(self, sequence: int, records: Iterable[Record]) -> None:
        for record in records:
            self._state.put_record(record)
            self._versions[type(record), record.id].append((sequence, record))

    def _list_records_at[R: Record](self, record_type: type[R], sequence: int) -> tuple[R, ...]:
        return tuple(
            cast(R, versions[bisect_right(versions, sequence, key=itemgetter(0)) - 1][1])
            for (version_type, _), versions in self._versions.items()
            if version_type is record_type and versions[0][0] <= sequence
        )


def validate_sequence(sequence: int, event_count: int) -> None:
    if not 1 <= sequence <= event_count:
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"There is no Event {sequence}. Choose an Event from 1 to {event_count}.",
        )
