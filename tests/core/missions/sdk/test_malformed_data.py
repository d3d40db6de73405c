"""Any damaged value in the SDK's data is reported as a `MissiondeckError`, or is harmless."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import StoreError
from missiondeck.missions.sdk import source as source_module
from missiondeck.missions.sources import open_source
from tests.support.programs import require_shared_path
from tests.support.sdk import STATE_TABLE

DELETED = object()
REPLACEMENTS = [
    DELETED,
    None,
    "",
    "other",
    7,
    10**400,
    True,
    [],
    [[]],
    {},
    "0001-01-01T00:00+09:00",
]
MUTATION_COUNT = 150


def list_value_positions(value):
    """Return the container and key of every value in `value`."""
    if not isinstance(value, dict | list):
        return []
    keys = value if isinstance(value, dict) else range(len(value))
    return [entry for key in keys for entry in [(value, key), *list_value_positions(value[key])]]


def generate_mutations(document, roots):
    """Yield `document` as JSON, each time with one value under `roots` replaced or deleted."""
    rng, positions = random.Random(1), list_value_positions(roots)
    for container, key in rng.choices(positions, k=MUTATION_COUNT):
        original = container.copy()
        if (replacement := rng.choice(REPLACEMENTS)) is DELETED:
            del container[key]
        else:
            container[key] = replacement
        yield json.dumps(document)
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(original)


def count_readable_views(path):
    """Call every read method, and let any exception other than `MissiondeckError` propagate."""
    view_count = 0
    with suppress(MissiondeckError), open_source(path) as source:
        for mission_id in source.get_mission_versions():
            for read in (source.list_events, source.list_messages, source.list_child_ids):
                with suppress(MissiondeckError):
                    read(mission_id)
            with suppress(MissiondeckError):
                view = source.get_view(mission_id)
                view_count += 1
                source.get_view_at(mission_id, view.event_count)
    return view_count


def test_damaged_state_document(deployment):
    path = require_shared_path("corpus/missionweave-sdk/final.sqlite")
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        [(document,)] = connection.execute(f"SELECT document FROM {STATE_TABLE}")
    names = ("missions", "workItems", "memberships", "workProposals", "artifacts", "events")
    state = {name: table for name, table in json.loads(document).items() if name in names}
    view_counts = set()
    for text in generate_mutations(state, state):
        deployment.state = json.loads(text)
        view_counts.add(count_readable_views(deployment.write_database()))
    assert len(view_counts) > 1


def test_damaged_event_file(tmp_path):
    lines = require_shared_path("corpus/missionweave-sdk/events.jsonl").read_text().splitlines()
    events, path, view_counts = list(map(json.loads, lines)), tmp_path / "wire.jsonl", set()
    for text in generate_mutations(events, [event["payload"] for event in events]):
        path.write_text("".join(json.dumps(event) + "\n" for event in json.loads(text)))
        view_counts.add(count_readable_views(path))
    assert len(view_counts) > 1


def test_error_names_the_key_but_not_its_value(deployment):
    deployment.state["missions"]["shop"]["deadline"] = "secret"
    with pytest.raises(StoreError, match=r"mission\.deadline: should be a timestamp") as raised:
        open_source(deployment.write_database()).get_view("shop")
    assert "secret" not in str(raised.value)


def test_programming_error_is_not_reported_as_damage(deployment, monkeypatch):
    monkeypatch.setattr(source_module, "build_view", lambda *_: {}["bug"])
    with pytest.raises(KeyError):
        open_source(deployment.write_database()).get_view("shop")
