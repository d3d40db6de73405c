"""A Mission's receipts: those generated from its Events, and those that its Agents share.

The hosts of a shared store cannot read each other's files. An Agent's receipt is therefore also
stored as a note under its Mission's id, so that a `failed` or `needs_human` status from any host
reaches the owner's review.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
lazy import logging
lazy from concurrent.futures import ThreadPoolExecutor

from missiondeck.common.discovery import discover_files
from missiondeck.common.filesystem import UnreadableFileError, read_bytes, write_atomically
from missiondeck.crypto.hashing import compute_digest
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Mission
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.storage.retry import retry_while_unavailable
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts import generated
from missiondeck.receipts.emit import build_parent_ref, encode_envelope
from missiondeck.receipts.generated import ReceiptKind
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.spool import read_spooled_questions
lazy from missiondeck.missions.protocol import events

_RECEIPT_KINDS: dict[str, ReceiptKind] = {
    EventKind.WORK_OFFERED: ReceiptKind.DISPATCH,
    EventKind.CHILD_CREATED: ReceiptKind.DISPATCH,
    EventKind.WORK_SUBMITTED: ReceiptKind.HANDOFF,
    EventKind.MISSION_SUBMITTED: ReceiptKind.HANDOFF,
    EventKind.RESULT_ACCEPTED: ReceiptKind.ACCEPTANCE,
    EventKind.WORK_BLOCKED: ReceiptKind.ESCALATION,
    EventKind.MISSION_APPROVED: ReceiptKind.CLOSURE,
    EventKind.MISSION_CANCELLED: ReceiptKind.CLOSURE,
    EventKind.WORK_FAILED: ReceiptKind.FAILURE,
    EventKind.MISSION_TERMINATED: ReceiptKind.FAILURE,
}
_TRIAGE_CODES: dict[str, str] = {
    EventKind.WORK_BLOCKED: generated.WORK_ITEM_BLOCKED,
    EventKind.WORK_FAILED: generated.WORK_ITEM_FAILED,
    EventKind.MISSION_CANCELLED: generated.MISSION_CANCELLED,
    EventKind.MISSION_TERMINATED: generated.MISSION_FAILED,
}
# The last two generate no receipt, but define the dependencies that a handoff cites.
_EVENT_KINDS = (*_RECEIPT_KINDS, EventKind.WORK_AUTHORIZED, EventKind.CONTRACT_REVISED)
_PAGE_SIZE = 200
_WRITER_COUNT = 32


def get_receipts_directory(workspace: Workspace) -> Path:
    return workspace.directory / generated.DIRECTORY_NAME


def share_receipt(workspace: Workspace, receipt: bytes) -> None:
    """Copy `receipt` to a shared store, if its goal hash is that of a live Mission."""
    if workspace.store_url and (goal_hash := json.loads(receipt).get("goal_hash")):
        retry_while_unavailable(lambda: _store_receipt(workspace, goal_hash, receipt))


def read_shared_receipts(workspace: Workspace, mission_id: str) -> bytes:
    """Return the receipts that were shared under `mission_id`, as JSONL."""
    with workspace.store.begin_read() as tables:
        notes = tables.list_notes(mission_id)
    return "".join(f"{notes[name]}\n" for name in sorted(notes)).encode()


def scan_project_receipts(workspace: Workspace, mission_ids: Iterable[str]) -> ReceiptIndex:
    """Index the project's receipt files, and the receipts of `mission_ids` that have no file."""
    index = ReceiptIndex(root=workspace.root)
    paths = discover_files([workspace.root, get_receipts_directory(workspace)]).receipt_files
    generator = MissionReceiptGenerator(workspace)
    intact_paths: set[str] = set()
    for mission_id in mission_ids:
        index.set_jsonl_source(mission_id, generator.generate_jsonl(mission_id))
        intact_paths.update(generator.iter_intact_files(mission_id))
    index.update(path for path in paths if path not in intact_paths)
    # An exact copy changes no trust level, but a problem's text and waiver can name it.
    if index.problems() or index.counts()["trusted"] < len(index):
        index.update(path for path in paths if path in intact_paths)
    return index


def try_write_receipt_files(workspace: Workspace, mission_id: str) -> None:
    """Write the receipt files after a Command. They are copies, so a failure is only logged."""
    try:
        MissionReceiptGenerator(workspace).write_files(mission_id)
    except (MissiondeckError, OSError) as error:
        logging.getLogger(__name__).info("No receipt files for %s: %s", mission_id, error)


class MissionReceiptGenerator:
    """Generates receipts from Events. An instance reads each Event only once."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._chains: dict[str, _ReceiptChain] = {}

    def generate_jsonl(self, mission_id: str) -> bytes:
        """Return the generated, the shared and the spooled receipts of `mission_id`."""
        chain = self._update_chain(mission_id)
        shared_lines = read_shared_receipts(self._workspace, mission_id)
        spooled_lines = read_spooled_questions(chain.goal_hash).values()
        return b"".join([*chain.receipts.values(), shared_lines, *spooled_lines])

    def write_files(self, mission_id: str) -> None:
        """Write a file for each generated receipt of `mission_id` that has none."""
        directory, tag = get_receipts_directory(self._workspace), ids.get_tag(mission_id)
        existing_paths = {f"{tag}/{path.name}" for path in (directory / tag).glob("*.json")}
        if mission_id not in self._chains and existing_paths >= self._list_paths(mission_id):
            return
        lines_by_path = {
            directory / relative_path: line
            for receipt_id, line in self._update_chain(mission_id).receipts.items()
            if (relative_path := generated.get_relative_path(receipt_id)) not in existing_paths
        }
        if lines_by_path:
            self._workspace.create_copy_directory()
            (directory / tag).mkdir(parents=True, exist_ok=True)
            # Concurrent flushes share the file system's journal commits.
            with ThreadPoolExecutor(_WRITER_COUNT) as executor:
                list(executor.map(write_atomically, lines_by_path, lines_by_path.values()))

    def iter_intact_files(self, mission_id: str) -> Iterator[str]:
        """Yield each file that has exactly the bytes of its generated receipt."""
        directory = get_receipts_directory(self._workspace)
        for receipt_id, line in self._update_chain(mission_id).receipts.items():
            path = os.path.join(directory, generated.get_relative_path(receipt_id))
            with suppress(UnreadableFileError):
                if read_bytes(path, len(line), follow_symlinks=False) == line:
                    yield path

    def _list_paths(self, mission_id: str) -> set[str]:
        """Return the relative paths of the generated receipts, without generating them."""
        with self._workspace.store.begin_read() as queries:
            kinds = queries.get_event_kinds(ids.get_group_id(mission_id), _RECEIPT_KINDS)
        tag = ids.get_tag(mission_id)
        return {
            generated.get_relative_path(
                generated.format_receipt_id(_RECEIPT_KINDS[kind], sequence, tag)
            )
            for sequence, kind in kinds.items()
        }

    def _update_chain(self, mission_id: str) -> _ReceiptChain:
        if mission_id not in self._chains:
            with self._workspace.authority.read_state() as state:
                goal_hash = state.get_mission(mission_id).goal_hash
            self._chains[mission_id] = _ReceiptChain(mission_id, goal_hash)
        chain = self._chains[mission_id]
        while True:
            documents = self._workspace.list_events(
                mission_id, chain.last_sequence, _PAGE_SIZE, _EVENT_KINDS
            )
            for document in documents:
                chain.apply_event(events.parse_event(document))
            if len(documents) < _PAGE_SIZE:
                return chain


class _ReceiptChain:
    """The generated receipts of one Mission. Their bytes are cited by digest and cannot change."""

    def __init__(self, mission_id: str, goal_hash: str) -> None:
        self.last_sequence = 0
        self.receipts: dict[str, bytes] = {}
        # By receipt id: its kind and its producer.
        self._origins: dict[str, tuple[ReceiptKind, str]] = {}
        self._mission_id = mission_id
        self.goal_hash = goal_hash
        # Keyed by subject id: the id of a WorkItem, or of the Mission itself.
        self._latest_receipt_ids: dict[str, str] = {}
        self._dependency_ids: defaultdict[str, list[str]] = defaultdict(list)
        # An ordered set.
        self._uncited_ids: dict[str, None] = {}

    def apply_event(self, event: events.DomainEvent) -> None:
        match payload := event.payload:
            case events.WorkAuthorized():
                dependency_ids = list(payload.contract.dependency_work_item_ids)
                self._dependency_ids[payload.work_item_id] = dependency_ids
            case events.ContractRevised():
                self._dependency_ids[payload.work_item_id].append(payload.dependency_id)
            case events.WorkEventPayload():
                subject_ids = [payload.work_item_id]
                if event.kind == EventKind.WORK_SUBMITTED:
                    # A dependency may be accepted after the dispatch, so the handoff cites it.
                    subject_ids += self._dependency_ids[payload.work_item_id]
                latest_ids = filter(None, map(self._latest_receipt_ids.get, subject_ids))
                self._append_receipt(event, payload.work_item_id, list(latest_ids))
            case _:
                self._append_receipt(event, None, list(self._uncited_ids))
        self.last_sequence = event.sequence

    def _append_receipt(
        self, event: events.DomainEvent, work_item_id: str | None, parent_ids: list[str]
    ) -> None:
        kind, mission_tag = _RECEIPT_KINDS[event.kind], ids.get_tag(self._mission_id)
        receipt_id = generated.format_receipt_id(kind, event.sequence, mission_tag)
        payload = {
            "schema": generated.format_payload_schema(kind),
            "event": str(event.kind),
            "reason": getattr(event.payload, "reason", None),
            "mission_id": self._mission_id,
            "work_item_id": work_item_id,
            "event_id": event.event_id,
            "artifact_hashes": _list_artifact_hashes(event),
        }
        producer = generated.format_producer(ids.shorten_id(event.actor.id))
        envelope = encode_envelope(
            {key: value for key, value in payload.items() if value},
            receipt_id=receipt_id,
            producer=producer,
            emitted_at=event.occurred_at,
            parent_refs=[self._build_ref(parent_id) for parent_id in parent_ids],
            goal_hash=self.goal_hash,
            triage_code=_TRIAGE_CODES.get(event.kind),
        )
        self.receipts[receipt_id] = envelope + b"\n"
        self._origins[receipt_id] = kind, sys.intern(producer)
        self._latest_receipt_ids[work_item_id or self._mission_id] = receipt_id
        for parent_id in parent_ids:
            self._uncited_ids.pop(parent_id, None)
        self._uncited_ids[receipt_id] = None

    def _build_ref(self, receipt_id: str) -> dict[str, str]:
        kind, producer = self._origins[receipt_id]
        schema = generated.format_payload_schema(kind)
        return build_parent_ref(receipt_id, schema, producer, self.receipts[receipt_id])


def _list_artifact_hashes(event: events.DomainEvent) -> list[str]:
    match payload := event.payload:
        case events.MissionApproved():
            return list(payload.approval.artifact_hashes)
        case events.MissionSubmitted():
            return list(payload.artifact_hashes)
        case events.WorkSubmitted() | events.ResultAccepted():
            return [artifact.hash for artifact in payload.artifacts or ()]
    return []


def _store_receipt(workspace: Workspace, goal_hash: str, receipt: bytes) -> None:
    with workspace.authority.read_state() as state:
        live_missions = state.list_records(Mission, None, LIVE_MISSION_STATES)
    for mission in live_missions:
        if mission.goal_hash == goal_hash:
            with workspace.store.begin_write(ids.get_root_tag(mission.id)) as tables:
                tables.put_note(mission.id, compute_digest(receipt), receipt.decode())
            return
