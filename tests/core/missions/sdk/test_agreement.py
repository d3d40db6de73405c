"""Views match the SDK's own state, whether read from its database or from its Events."""

import copy
import json

import pytest

from missiondeck.missions.history import format_verified_event_summary
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.missions.sources import open_source
from missiondeck.review.poll import review
from tests.support.programs import require_shared_path
from tests.support.sdk import run_sdk_scenario


def summarize_mission(source, mission_id):
    view = source.get_view(mission_id)
    mission = view.mission

    def get_tokens_used(record):
        return record.ledger.used.get("modelTokens", 0)

    return {
        "state": mission.state,
        "revision": mission.revision,
        "submitted": list(mission.submission.hashes) if mission.submission else [],
        "owner": mission.owner.id,
        "parent": mission.parent_id,
        "follows": mission.follow_up_of,
        "events": [event["kind"] for event in source.list_events(mission_id)],
        "used": get_tokens_used(mission),
        "work": {
            entry.id: [
                entry.state,
                entry.holder,
                entry.lease and entry.lease.id,
                get_tokens_used(entry),
            ]
            for entry in view.work_items
        },
    }


def get_comparable_fields(view):
    """Omit what no Event records: a blocked WorkItem's checkpoint, or a child's former owners."""
    work = [copy.replace(item, checkpoint=None) for item in view.work_items]
    members = {
        entry.id: (entry.roles, entry.state) for entry in view.members if entry.state != "ended"
    }
    return (
        view.mission,
        work,
        members,
        sorted(entry.id for entry in view.proposals),
        view.approval_status,
    )


def test_random_scenario_matches_the_sdk(tmp_path):
    sdk_report = run_sdk_scenario("random", tmp_path, seed=1, size=600)
    options = SourceOptions(registry=str(tmp_path / "registry.json"))
    database = open_source(tmp_path / "authority.sqlite")
    event_source = open_source(tmp_path / "events.jsonl", options)
    assert event_source.list_findings() == []
    assert (
        database.get_mission_versions().keys()
        == event_source.get_mission_versions().keys()
        == sdk_report["missions"].keys()
    )
    for mission_id, expected in sdk_report["missions"].items():
        assert summarize_mission(database, mission_id) == expected
        assert get_comparable_fields(event_source.get_view(mission_id)) == get_comparable_fields(
            database.get_view(mission_id)
        )
        assert set(review(event_source, mission_id).checks) > set(
            review(database, mission_id).checks
        )
        events = database.list_events(mission_id)
        assert not [
            entry["kind"]
            for entry in events
            if format_verified_event_summary(database, mission_id, entry) == entry["kind"]
        ]
        steps = [database.get_view_at(mission_id, event["sequence"]) for event in events]
        assert steps[-1].mission.revision == expected["revision"]
        output = repr(
            [events, database.list_messages(mission_id), event_source.list_messages(mission_id)]
        )
        assert not [text for text in sdk_report["redacted"] if text in output]


@pytest.mark.parametrize("name", ["awaiting.sqlite", "final.sqlite", "events.jsonl"])
def test_sdk_demo_corpus_matches_expected_state(name):
    corpus = require_shared_path("corpus/missionweave-sdk")
    expected = json.loads((corpus / "expected.json").read_text())
    missions = expected.get(name, expected["final.sqlite"])["missions"]
    source = open_source(corpus / name, SourceOptions(registry=str(corpus / "registry.json")))
    assert sorted(source.get_mission_versions()) == [entry["id"] for entry in missions]
    assert source.list_findings() == []
    for entry in missions:
        view = source.get_view(entry["id"])
        assert (view.mission.state, view.mission.revision) == (entry["state"], entry["revision"])
        assert view.approval_status == ("unverified" if entry["state"] == "approved" else None)
        assert list(view.mission.submission.hashes) == entry["submittedArtifactHashes"]
        assert view.event_count == len(source.list_events(entry["id"])) == entry["eventCount"]
        assert {item.id: item.state for item in view.work_items} == entry["workItems"]
