"""Typed Event payloads, and the validation of stored Events."""

import pytest

from missiondeck.missions.domain.reducers.dispatch import replay_event
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import InvalidEventError
from missiondeck.missions.protocol.event_summary import format_event_summary
from missiondeck.missions.protocol.events import PAYLOAD_TYPES, parse_event
from missiondeck.missions.protocol.kinds import EventKind


@pytest.fixture
def store_url():
    """Use SQLite only: parsing is independent of the store backend."""
    return


@pytest.fixture
def documents(harness):
    mission_id = harness.create_submitted_mission()
    harness.approve_mission(mission_id)
    return harness.workspace.list_events(mission_id)


@pytest.fixture
def work_started(documents):
    return next(event for event in documents if event["kind"] == EventKind.WORK_STARTED)


def test_every_kind_has_a_model_whose_fields_fill_its_summary():
    assert set(PAYLOAD_TYPES) == set(EventKind)
    for kind in set(EventKind) - {EventKind.AGENT_REGISTERED, EventKind.SESSION_OPENED}:
        fields = PAYLOAD_TYPES[kind].model_fields.values()
        payload = {field.serialization_alias: "value" for field in fields}
        assert format_event_summary({"kind": kind, "payload": payload}) != kind


def test_parsed_payloads_serialize_to_the_stored_json(documents):
    payloads = [parse_event(document).payload.to_wire() for document in documents]
    assert payloads == [document["payload"] for document in documents]


@pytest.mark.parametrize(
    ("change", "expected_reason"),
    [
        ({"kind": "work.unknown"}, "work.unknown"),
        ({"occurredAt": "soon"}, "occurredAt"),
        ({"actor": None}, "actor"),
        ({"payload": {}}, "workItemId"),
        ({"payload": []}, "dictionary"),
    ],
)
def test_malformed_event_is_rejected_with_its_position(work_started, change, expected_reason):
    with pytest.raises(InvalidEventError, match=expected_reason) as raised:
        parse_event(work_started | change)
    position = (raised.value.group_id, raised.value.sequence)
    assert position == (work_started["groupId"], work_started["sequence"])


def test_event_for_a_missing_record_cannot_be_replayed(work_started):
    with pytest.raises(InvalidEventError, match="no earlier Event created"):
        replay_event(DomainState(), parse_event(work_started))
