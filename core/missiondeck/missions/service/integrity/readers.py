"""`RecordReader`s over verified state."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import replace
from typing import NamedTuple

from missiondeck.missions.domain.records import Mission, Record, WorkItem
from missiondeck.missions.domain.state import RecordReader
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.faults import IntegrityError, build_state_fault
from missiondeck.missions.service.integrity.verifier import Verification, Verifier
from missiondeck.missions.storage.queries import Queries


class VerifiedReader:
    """Reads the tree and the Organization of `verification`, and other trees from `stored`."""

    def __init__(self, stored: RecordReader, verification: Verification) -> None:
        self._stored = stored
        self._verification = verification

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        return self._select_reader(group_id).get_record(record_type, group_id, record_id)

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        return self._select_reader(group_id).list_records(record_type, group_id, labels)

    def get_last_sequence(self, group_id: str) -> int:
        return self._stored.get_last_sequence(group_id)

    def _select_reader(self, group_id: str | None) -> RecordReader:
        verified = self._verification.verified
        if group_id == ids.NO_GROUP:
            return self._verification.organization.state
        if group_id and ids.get_root_tag(group_id) == verified.scope:
            return verified.state
        return self._stored


class ComparingReader(VerifiedReader):
    """Raises `IntegrityError` if a record that is read differs in `stored`."""

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        expected = super().get_record(record_type, group_id, record_id)
        _require_same_record(self._stored.get_record(record_type, group_id, record_id), expected)
        return expected

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        expected = super().list_records(record_type, group_id, labels)
        stored = {
            (record.group_id, record.id): record
            for record in self._stored.list_records(record_type, group_id, labels)
        }
        for record in expected:
            _require_same_record(stored.pop((record.group_id, record.id), None), record)
        for record in stored.values():
            _require_same_record(record, None)
        return expected


class MissionSnapshot(NamedTuple):
    store: Queries
    records: RecordReader
    # Whether `records` is the verified state of an approved Mission, instead of `store`.
    is_verified: bool


@contextmanager
def read_mission(verifier: Verifier, mission_id: str) -> Iterator[MissionSnapshot]:
    """Open the records to display. Those of an approved Mission come from the checkpoint."""
    with verifier.checkpoint.begin_read() as checkpoint:
        is_verified = _is_approved(checkpoint, mission_id)
        with verifier.store.begin_read() as store:
            if is_verified or not _is_approved(store, mission_id):
                yield MissionSnapshot(store, checkpoint if is_verified else store, is_verified)
                return
    # The Approval is forged, or was stored by another host or before the checkpoint existed.
    with verifier.begin_verification(ids.get_root_tag(mission_id)) as verification:
        verification.advance()
        store, verified = verification.store, VerifiedReader(verification.store, verification)
        is_verified = _is_approved(verified, mission_id)
        yield MissionSnapshot(store, verified if is_verified else store, is_verified)


def is_verified_view(verifier: Verifier, view: MissionView) -> bool:
    """Return whether `view`, which was read in an earlier transaction, is the verified state."""
    group_id = view.mission.group_id
    with verifier.begin_verification(ids.get_root_tag(group_id)) as verification:
        verification.advance()
        state = verification.verified.state
        mission = state.get_record(Mission, group_id, view.mission.id)
        work_items = state.list_records(WorkItem, group_id)
    # A lease may be renewed during a review, and a view omits an unsigned change request.
    shown = mission and replace(
        view.mission, coordinator=mission.coordinator, change_request=mission.change_request
    )
    return (
        _is_same_record(shown, mission)
        and mission is not None
        and len(work_items) == len(view.work_items)
        and all(map(_is_same_record, work_items, view.work_items, strict=True))
    )


def _is_approved(records: RecordReader, any_id: str) -> bool:
    mission = records.get_record(Mission, ids.get_group_id(any_id), ids.get_mission_id(any_id))
    return mission is not None and mission.state == "approved"


def _require_same_record(stored: Record | None, expected: Record | None) -> None:
    if (record := stored or expected) and not _is_same_record(stored, expected):
        raise IntegrityError(build_state_fault(record.group_id, record.stored_kind, record.id))


def _is_same_record(first: Record | None, second: Record | None) -> bool:
    # Equal rows usually parse to the same cached object.
    if first is second:
        return True
    return bool(first and second and first.to_stored_json() == second.to_stored_json())
