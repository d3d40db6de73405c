"""Data stored by any released version opens without loss. Never regenerate a fixture."""

import hashlib
import json
import tarfile
import zipfile

import pytest

from missiondeck.acp.history.store import DocumentHistory
from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.migrations import STORE_FORMAT, StoreFormat
from missiondeck.missions.workspace import Workspace
from tests.support.freeze import FIXTURES, SUBMITTED_MISSION_TITLE, approve_mission, read_missions
from tests.support.programs import run_cli, run_cli_json

# Only the current format may be unreleased, and so lack a fixture.
RELEASED_FORMATS = [
    version
    for version in range(1, STORE_FORMAT.version + 1)
    if version < STORE_FORMAT.version or (FIXTURES / f"format-{version}.tar.xz").exists()
]


@pytest.fixture(params=RELEASED_FORMATS, ids="format-{}".format)
def project(request, tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / f"format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "project/home"))
    return tmp_path / "project"


def read_expected_missions(project):
    return json.loads((project.parent / "expected.json").read_bytes())


def test_missions_approvals_marks_and_history_are_unchanged(project, tmp_path):
    assert read_missions(project) == read_expected_missions(project)
    assert run_cli_json("audit", cwd=project) == {"findings": []}
    (tmp_path / "owner.pub").write_text(run_cli("key", cwd=project).stdout)
    [approval] = project.glob(".missiondeck/approvals/*.json")
    against = ("--against", project / "signed")
    result = run_cli_json("verify", approval, "--owner-key", tmp_path / "owner.pub", *against)
    assert result["verified"]
    assert "Tidy" in run_cli("mission", "mark", SUBMITTED_MISSION_TITLE, cwd=project).stdout
    proposal = (project / "signed/proposal.md").read_bytes()
    with DocumentHistory() as history:
        assert history.read_content(hashlib.sha256(proposal).hexdigest()) == proposal


def test_owner_and_agents_can_send_commands(project):
    mission = run_cli_json("review", SUBMITTED_MISSION_TITLE, cwd=project)["mission"]
    run_cli_json("agent", "login", "architect", cwd=project)
    run_cli_json("agent", "post", mission, "Still here", "--as", "architect", cwd=project)
    assert approve_mission(project, SUBMITTED_MISSION_TITLE)["conditions"] == []
    assert run_cli_json("audit", cwd=project) == {"findings": []}


def test_submitted_mission_shows_evidence_levels_and_can_be_exported(project):
    criteria = run_cli_json("review", SUBMITTED_MISSION_TITLE, cwd=project)["criteria"]
    levels = {entry["level"] for criterion in criteria for entry in criterion["evidence"]}
    assert levels == {"self_reported", "reviewed"}
    approve_mission(project, SUBMITTED_MISSION_TITLE)
    exported = run_cli("record", SUBMITTED_MISSION_TITLE, cwd=project).stdout
    assert "self-reported)" in exported and "reviewed)" in exported


def test_backup_can_be_imported(project, tmp_path):
    (restored := tmp_path / "restored").mkdir()
    run_cli_json("import", tmp_path / "backup", cwd=restored)
    assert read_missions(restored) == read_expected_missions(project)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.parametrize("project", [1], indirect=True)
def test_release_0_1_refuses_a_migrated_store_and_restores_its_backup(
    project, backend, request, tmp_path, monkeypatch
):
    store_url = request.getfixturevalue("postgres").get_url() if backend == "postgres" else None
    release_format, root = StoreFormat([]), tmp_path / "old"
    monkeypatch.setattr(migrations, "STORE_FORMAT", release_format)
    import_workspace(root, tmp_path / "backup", store=store_url)

    monkeypatch.setattr(migrations, "STORE_FORMAT", STORE_FORMAT)
    with Workspace(root) as workspace:
        assert audit(workspace) == []
        export_workspace(workspace, tmp_path / "new.zip")
        backup_path = workspace.store_directory / "backups/format-1.zip"
    with zipfile.ZipFile(backup_path) as archive:
        assert json.loads(archive.read("manifest.json"))["format"] == 1

    monkeypatch.setattr(migrations, "STORE_FORMAT", release_format)
    message = f"has format {STORE_FORMAT.version}, .* up to 1. Upgrade"
    with pytest.raises(StoreError, match=message), Workspace(root) as workspace:
        workspace.get_mission_versions()
    with pytest.raises(MissiondeckError, match=message):
        import_workspace(tmp_path / "refused", tmp_path / "new.zip")
    assert import_workspace(tmp_path / "restored", backup_path).event_count > 0
