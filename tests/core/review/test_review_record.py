"""The bytes of a version 1 review record are signed, so they must never change."""

import copy
import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.review_record import build_review_record, parse_review_record
from missiondeck.missions.domain.review_record_v1 import FORMAT_V1
from missiondeck.missions.protocol.references import ArtifactRef

DATA_DIRECTORY = Path(__file__).with_name("data")
# Written by release 0.1 from stored-state.json. Never regenerate either file.
GOLDEN_BYTES = (DATA_DIRECTORY / "review-record-v1.json").read_bytes()


def load_stored_state():
    state = json.loads((DATA_DIRECTORY / "stored-state.json").read_bytes())
    mission = Mission.model_validate_json(json.dumps(state["mission"]))
    work_items = [WorkItem.model_validate_json(json.dumps(row)) for row in state["work"]]
    return mission, work_items, state["hashes"]


def test_version_1_record_has_the_golden_bytes():
    assert build_review_record(*load_stored_state(), FORMAT_V1).to_bytes() == GOLDEN_BYTES


def test_record_bytes_ignore_fields_added_to_the_mission_state():
    class ExtendedArtifactRef(ArtifactRef):
        mode: int = 0o644

    mission, work_items, hashes = load_stored_state()
    extended_items = [
        copy.replace(
            item, artifacts=tuple(ExtendedArtifactRef(**dict(ref)) for ref in item.artifacts)
        )
        for item in work_items
    ]
    assert (
        build_review_record(mission, extended_items, hashes, FORMAT_V1).to_bytes() == GOLDEN_BYTES
    )


def test_version_1_record_round_trips():
    record = parse_review_record(GOLDEN_BYTES)
    assert record == build_review_record(*load_stored_state(), FORMAT_V1)
    assert record.to_bytes() == GOLDEN_BYTES


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"[]", id="not an object"),
        pytest.param(GOLDEN_BYTES.replace(b"record.v1", b"record.v9"), id="unknown format"),
        pytest.param(GOLDEN_BYTES.replace(b'"holder"', b'"owner"'), id="missing key"),
    ],
)
def test_invalid_record_is_rejected(content):
    with pytest.raises(ValidationError):
        parse_review_record(content)
