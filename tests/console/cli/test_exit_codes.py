"""An exit code says whether the command took effect, and copies of an Approval are rebuilt."""

import json
import os
import shutil
import subprocess

import pytest

from missiondeck.bridge import adopt, follow
from missiondeck.errors import IncompleteError
from missiondeck.missions.errors import StoreError
from missiondeck.missions.protocol import ids
from missiondeck.review import poll
from tests.support.acp import build_folder
from tests.support.agents import AgentTeam
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json

CREATE_ARGUMENTS = ("mission", "create", "--objective=Ship", "--done=Done", "--coordinator=lead")
PAYLOAD = '{"schema": "acme.report.v1"}'


@pytest.fixture(params=["full", "broken pipe"])
def failing_descriptor(request):
    if request.param == "full":
        if not os.path.exists("/dev/full"):
            pytest.skip("/dev/full is absent")
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        read_descriptor, descriptor = os.pipe()
        os.close(read_descriptor)
    yield descriptor
    os.close(descriptor)


def run_redirected(*arguments, cwd, stdin=PASSPHRASE, stdout, stderr=subprocess.PIPE):
    command = [MISSIONDECK, *arguments]
    return subprocess.run(
        command, cwd=cwd, input=stdin, stdout=stdout, stderr=stderr, text=True, timeout=120
    )


def run_approve(harness, mission_id):
    review = poll.review(harness.workspace, mission_id)
    options = [f"--revision={review.revision}", *(f"--artifact={value}" for value in review.hashes)]
    return run_cli(
        "approve", mission_id, *options, "--passphrase-stdin", cwd=harness.root, stdin=PASSPHRASE
    )


def run_verify(harness, approval_path, *options):
    key_path = harness.root.parent / "owner.pub"
    key_path.write_text(harness.workspace.owner_key.openssh_line)
    return run_cli("verify", approval_path, "--owner-key", key_path, *options, cwd=harness.root)


def test_lost_output_does_not_fail_a_command_that_took_effect(harness, failing_descriptor):
    options = {"cwd": harness.root, "stdout": failing_descriptor}
    result = run_redirected(*CREATE_ARGUMENTS, "--passphrase-stdin", **options)
    assert (result.returncode, len(harness.workspace.get_mission_versions())) == (0, 1)
    assert "took effect, but its output was lost" in result.stderr
    options["stderr"] = failing_descriptor
    acp_options = ["--objective=Ship", "--participant=a", "--participant=b", "--completion=Agreed"]
    assert run_redirected("acp", "init", "--folder=talk", *acp_options, **options).returncode == 0
    assert (harness.root / "talk/protocol.json").is_file()


def test_rejected_command_exits_2_whatever_happens_to_its_output(harness, failing_descriptor):
    streams = {"stdout": failing_descriptor, "stderr": failing_descriptor}
    for arguments in (CREATE_ARGUMENTS, ("agent", "accept", "0000/build", "--as=nobody")):
        assert run_redirected(*arguments, "--json", cwd=harness.root, **streams).returncode == 2


def test_receipt_that_is_only_printed_fails_without_output(tmp_path, failing_descriptor):
    arguments = ("receipts", "emit", "--producer=tester")
    options = {"cwd": tmp_path, "stdin": PAYLOAD}
    assert run_redirected(*arguments, stdout=failing_descriptor, **options).returncode in (2, 141)
    assert run_cli(*arguments, under=("sh", "-c", '"$@" >&-', "sh"), **options).returncode == 2


def test_saved_receipt_that_cannot_be_shared_exits_1(tmp_path):
    (tmp_path / "other/.missiondeck").mkdir(parents=True)
    (tmp_path / "other/.missiondeck/workspace.json").write_text("{")
    (project := tmp_path / "project").mkdir()
    arguments = ("receipts", "emit", "--producer=tester", "--out=../other/log.jsonl")
    result = run_cli_json(*arguments, cwd=project, stdin=PAYLOAD, expected_exit_code=1)
    assert result["warning"]["code"] == "INCOMPLETE"
    assert result["receipt_id"] in (tmp_path / "other/log.jsonl").read_text()


def test_adoption_that_cannot_sync_names_its_mission(harness, monkeypatch):
    def fail_sync(*_):
        raise StoreError("The disk is full.")

    build_folder(harness.root / "talk")
    monkeypatch.setattr(follow, "_sync_folders", fail_sync)
    with pytest.raises(IncompleteError, match=r"was created.*disk is full") as caught:
        adopt.adopt(harness.owner, harness.root / "talk")
    assert caught.value.result_fields["mission"] in harness.workspace.get_mission_versions()


async def test_unwritable_receipt_copies_do_not_fail_commands(harness):
    (harness.workspace.directory / "receipts").write_text("")
    build_folder(harness.root / "talk")
    assert harness.get_mission(adopt.adopt(harness.owner, harness.root / "talk")).submission
    async with AgentTeam(harness) as team:
        assert (await team.coordinator.terminate(team.mission, reason="Impossible")).events
    result = run_cli("sync", cwd=harness.root)
    assert result.returncode == 1
    assert "cannot be written" in result.stderr


def test_unwritable_approval_copy_is_a_warning(harness):
    mission_id, directory = harness.create_submitted_mission(), harness.workspace.directory
    (directory / "approvals").write_text("")
    result = run_approve(harness, mission_id)
    assert (result.returncode, harness.get_mission(mission_id).state) == (0, "approved")
    assert "warning: The store holds the Approval" in result.stderr
    assert "The Approval is in" not in result.stdout


def test_missing_approval_copies_are_rebuilt_identically(harness):
    mission_id = harness.create_submitted_mission(files={"app.py": b"one"})
    (harness.root / "app.py").write_text("one")
    assert run_approve(harness, mission_id).returncode == 0
    directory = harness.workspace.directory / "approvals"
    expected = {path: path.read_bytes() for path in directory.rglob("*.json")}
    assert len(expected) == 2
    approval_path = f".missiondeck/approvals/{ids.get_tag(mission_id)}.json"
    for run_command in (
        lambda: run_cli("sync", cwd=harness.root),
        lambda: run_cli("review", mission_id, cwd=harness.root),
        lambda: run_verify(harness, approval_path, "--against", "."),
    ):
        shutil.rmtree(directory)
        assert run_command().returncode == 0
        assert {path: path.read_bytes() for path in directory.rglob("*.json")} == expected


def test_exported_records_verify_a_directory(harness):
    mission_id = harness.create_submitted_mission(files={"café.py": b"one"})
    harness.approve_mission(mission_id)
    (harness.root / "café.py").write_text("one")
    for name in ("approval", "review-records"):
        text = run_cli("record", mission_id, "--format", name, cwd=harness.root).stdout
        (harness.root / f"{name}.json").write_text(text)
    result = run_verify(harness, "approval.json", "--against=.")
    assert result.returncode == 2
    assert "--format review-records" in result.stderr
    result = run_verify(harness, "approval.json", "--against=.", "--records=review-records.json")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (
        0,
        ". is what was signed: 1 file matched.",
    )


def test_undeclared_deliverables_are_named_before_and_after_signing(harness):
    build_folder(harness.root / "talk")
    mission_id = adopt.adopt(harness.owner, harness.root / "talk")
    assert poll.review(harness.workspace, mission_id).limitations == ()
    (harness.root / "talk/deliverables/final.md").write_text("Never reviewed")
    assert "deliverables/final.md" in poll.review(harness.workspace, mission_id).limitations[0]
    run_approve(harness, mission_id)
    approval_path = f".missiondeck/approvals/{ids.get_tag(mission_id)}.json"
    for path in ("talk", "."):
        result = run_verify(harness, approval_path, "--against", path, "--json")
        assert result.returncode == 1
        assert "deliverables/final.md" in json.loads(result.stdout)["warnings"][0]
