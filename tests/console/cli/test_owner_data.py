"""What the owner's commands keep and erase outside the store, and what their summaries claim."""

import json
import zipfile

import pytest

from missiondeck.common.app_dirs import get_cache_directory
from missiondeck.common.draft_files import get_draft_directory, read_draft, write_draft
from missiondeck.errors import IncompleteError
from missiondeck.missions.backup import export_workspace, import_workspace
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json


@pytest.fixture
def store_url():
    return None


def test_redaction_erases_the_text_from_migration_backups(harness, tmp_path):
    mission_id = harness.create_mission()
    message_id = harness.owner.post_message(mission_id, "leaked token")
    other_id = harness.owner.post_message(mission_id, "ordinary text")
    backup = harness.workspace.store_directory / "backups/format-1.zip"
    backup.parent.mkdir()
    summary = export_workspace(harness.workspace, backup)
    harness.owner.redact_message(mission_id, message_id, "A leak")
    with zipfile.ZipFile(backup) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"leaked token" not in content and b"ordinary text" in content
    assert import_workspace(tmp_path / "restored", backup) == summary
    backup.write_bytes(b"damaged")
    with pytest.raises(IncompleteError, match=r"is redacted, but a backup.*Delete .*format-1.zip"):
        harness.owner.redact_message(mission_id, other_id, "Another leak")


def test_an_unlock_erases_the_passphrase_from_drafts(harness):
    path = get_draft_directory() / "abandoned.json"
    write_draft(path, {"reason": PASSPHRASE, "details": f"keep{PASSPHRASE}"})
    arguments = ("mission", "cancel", harness.create_mission(), "--reason", "Obsolete")
    run_cli_json(*arguments, "--passphrase-stdin", stdin=PASSPHRASE, cwd=harness.root)
    assert read_draft(path) == {"details": "keep"}


def test_viewed_marks_stay_confirmed_after_a_rotation(harness):
    mission_id = harness.create_submitted_mission()

    def mark_files(*options, stdin=""):
        arguments = ("mission", "mark", mission_id, *options)
        return run_cli_json(*arguments, stdin=stdin, cwd=harness.root)["artifacts"]

    first, second = (item["name"] for item in mark_files()[:2])
    mark_files(first, "--viewed", "--passphrase-stdin", stdin=PASSPHRASE)
    mark_files(second, "--viewed")
    passphrases = f"{PASSPHRASE}\nanother passphrase\n"
    run_cli_json("key", "rotate", "--passphrase-stdin", stdin=passphrases, cwd=harness.root)
    assert [item["confirmed"] for item in mark_files()[:2]] == [True, False]


def test_the_review_record_in_an_event_file_has_a_valid_origin(harness, tmp_path):
    mission_id, path = harness.create_submitted_mission(), tmp_path / "events.jsonl"
    events = harness.workspace.list_events(mission_id)
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    report = run_cli_json("review", mission_id, "--source", path, cwd=tmp_path)
    assert [check["go"] for check in report["checks"] if check["name"] == "origins"] == [True]


def test_an_unwritable_cache_is_no_gap_in_coverage(harness):
    harness.create_mission()
    get_cache_directory().parent.mkdir(parents=True, exist_ok=True)
    get_cache_directory().touch()
    result = run_cli("status", cwd=harness.root)
    assert "Nothing needs you" in result.stdout
    assert "cannot be written" in result.stdout + result.stderr
