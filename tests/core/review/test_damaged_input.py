"""Damaged input produces a correct result or a MissiondeckError, never another exception."""

import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.interfaces import get_readable_views
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.event_summary import format_event_summary
from missiondeck.missions.sources import require_source
from missiondeck.missions.workspace import Workspace
from missiondeck.review.poll import review
from missiondeck.review.verify import VerificationError, verify_approval
from tests.support.fuzzing import mutate_bytes, mutate_json
from tests.support.sdk import DeploymentBuilder

pytestmark = pytest.mark.fault

BRIEF = b"""objective = "Ship exports"
done = ["Exports work"]
coordinator = "lead"
deadline = 2999-01-31T17:00:00Z
budget = { modelTokens = 5000 }
"""
# The Commands are unsigned: a limit must reject them before signature verification.
OVERSIZED_COMMANDS_SCRIPT = """
import resource
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.workspace import Workspace

resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value

for value in ("x" * 2**20, "x" * 2**26, [0] * 2**24, *map(build_nested_list, (201, 100_000))):
    try:
        Workspace.find().authority.execute_command({"payload": {"text": value}})
    except CommandRejectedError as error:
        print(error.code)
"""


def read_all_missions(path):
    with suppress(MissiondeckError), require_source(path) as source:
        for mission_id in get_readable_views(source, source.get_mission_versions()):
            result = review(source, mission_id)
            assert result.view.approval_status != "verified"
            source.list_messages(mission_id)
            assert all(map(format_event_summary, source.list_events(mission_id)))
            source.open_replay(mission_id).get_view_at(result.view.event_count)


@pytest.fixture
def deployment(tmp_path):
    deployment = DeploymentBuilder(tmp_path)
    deployment.add_mission("ship")
    deployment.amend_message("ship", "corrected", deployment.post_message("ship", "Hello"), "Hullo")
    deployment.submit_mission("ship", deployment.add_work_item("ship", "build", b"built"))
    return deployment


def test_mutated_approval_verifies_only_if_unchanged(harness, tmp_path):
    approval = harness.approve_mission(harness.create_submitted_mission())
    file = tmp_path / "approval.json"
    as_json = mutate_json(approval).map(lambda edited: json.dumps(edited).encode())

    @settings(max_examples=300)
    @given(as_json | mutate_bytes(json.dumps(approval).encode()) | st.just(b"[" * 100_000))
    def check_example(content):
        file.write_bytes(content)
        with suppress(VerificationError):
            verified = verify_approval(file, harness.workspace.owner_key).to_wire()
            assert verified | {"signature": None} == approval | {"signature": None}

    check_example()


def test_mutated_export_is_imported_or_rejected_atomically(harness, tmp_path):
    harness.approve_mission(harness.create_submitted_mission())
    export_workspace(harness.workspace, tmp_path / "valid.zip")
    with zipfile.ZipFile(tmp_path / "valid.zip") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifests = mutate_json(json.loads(entries["manifest.json"])).map(json.dumps)
    edits = [st.tuples(st.just(name), mutate_bytes(content)) for name, content in entries.items()]
    roots = (tmp_path / str(number) for number in count())

    @given(st.tuples(st.just("manifest.json"), manifests) | st.one_of(edits).map(tuple))
    def check_example(edit):
        root, buffer = next(roots), io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in (entries | dict([edit])).items():
                archive.writestr(name, content)
        (tmp_path / "edited.zip").write_bytes(buffer.getvalue())
        try:
            import_workspace(root, tmp_path / "edited.zip")
        except MissiondeckError:
            assert not (root / ".missiondeck").exists()
        else:
            with Workspace(root) as workspace, suppress(MissiondeckError):
                audit(workspace)

    check_example()


def test_mutated_sdk_database_never_crashes_a_reader(deployment):
    @settings(max_examples=150)
    @given(mutate_json(deployment.state))
    def check_example(state):
        deployment.state = state
        read_all_missions(deployment.write_database())

    check_example()


def test_mutated_event_file_never_crashes_a_reader(deployment):
    lines = deployment.build_wire_lines()
    events = mutate_json([json.loads(line) for line in lines])
    as_lines = events.map(lambda edited: "\n".join(map(json.dumps, edited)).encode())

    @settings(max_examples=150)
    @given(as_lines | mutate_bytes("".join(lines).encode()))
    def check_example(content):
        deployment.event_file.write_bytes(content)
        read_all_missions(deployment.event_file)

    check_example()


def test_mutated_mission_toml_is_parsed_or_rejected(tmp_path):
    file = tmp_path / "mission.toml"

    @settings(max_examples=200)
    @given(mutate_bytes(BRIEF))
    def check_example(content):
        file.write_bytes(content)
        try:
            assert MissionBrief.from_toml(file).build_payload(ids.generate_mission_id())["title"]
        except MissiondeckError as error:
            assert str(file) in str(error)

    check_example()


@pytest.mark.parametrize(
    ("valid", "extreme"),
    [
        (b"2999-01-31T17:00:00Z", b"9999-12-31T23:59:59-12:00"),
        (b"5000", b"9" * 5000),
        (b"5000", b"[" * 5000),
    ],
    ids=["date overflow", "long number", "deep list"],
)
def test_extreme_toml_value_is_rejected(tmp_path, valid, extreme):
    (tmp_path / "mission.toml").write_bytes(BRIEF.replace(valid, extreme))
    with pytest.raises(MissiondeckError, match=r"mission\.toml"):
        MissionBrief.from_toml(tmp_path / "mission.toml")


def test_oversized_command_is_rejected_within_resource_limits(harness):
    process = subprocess.run(
        [sys.executable, "-c", OVERSIZED_COMMANDS_SCRIPT],
        cwd=harness.root,
        capture_output=True,
        text=True,
    )
    assert process.stdout.split() == ["PROTOCOL_VIOLATION"] * 5, process.stderr
