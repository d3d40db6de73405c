"""The approval commands, run through the installed executable."""

import json

import pytest

from tests.support import receipts
from tests.support.acp import build_folder
from tests.support.programs import run_cli, run_cli_json


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    build_folder(root / "talk")
    run_signing_command(root, "init")
    (tmp_path / "owner.pub").write_text(run_cli("key", cwd=root).stdout)
    return root


def run_signing_command(root, *arguments, passphrase="pw", expected_exit_code=0):
    return run_cli_json(
        *arguments,
        "--passphrase-stdin",
        cwd=root,
        stdin=passphrase,
        expected_exit_code=expected_exit_code,
    )


def run_approve(root, review, *extra_arguments, **options):
    hashes = [f"--artifact={artifact['hash']}" for artifact in review["artifacts"]]
    return run_signing_command(
        root,
        "approve",
        review["mission"],
        "--revision",
        review["revision"],
        *hashes,
        *extra_arguments,
        **options,
    )


@pytest.fixture
def review(project):
    return run_cli_json(
        "review", run_signing_command(project, "adopt", "talk")["mission"], cwd=project
    )


def run_verify(project, approval_text, against="talk"):
    (project.parent / "approval.json").write_text(approval_text)
    options = ["--owner-key", "owner.pub", "--against", project / against]
    return run_cli("verify", "approval.json", *options, cwd=project.parent)


def test_approve_requires_passphrase_revision_and_artifacts(project, review):
    assert review["go"]
    result = run_approve(project, review, passphrase="wrong", expected_exit_code=2)
    assert result["error"]["code"] == "AUTH_REQUIRED"
    for option in (
        ["--revision", review["revision"]],
        ["--artifact", review["artifacts"][0]["hash"]],
    ):
        result = run_signing_command(
            project, "approve", review["mission"], *option, expected_exit_code=2
        )
        assert result["error"]["code"] == "USAGE"


def test_approval_verifies_audits_and_exports(project, review):
    text = json.dumps(run_approve(project, review), indent=1)
    assert run_verify(project, "\ufeff" + text.replace("\n", "\r\n")).returncode == 0
    assert run_verify(project, text, against="talk/proposal.md").returncode == 0
    assert run_cli_json("audit", cwd=project) == {"findings": []}
    assert "Ship customer exports" in run_cli("record", review["mission"], cwd=project).stdout


def test_verify_rejects_edited_approval_or_content(project, review):
    approval = run_approve(project, review)
    text = json.dumps(approval, indent=1)
    for edited_text in (
        json.dumps(approval | {"missionRevision": 1}),
        text.replace("{", '{"decision": "denied",', 1),
        text[:-5],
    ):
        assert run_verify(project, edited_text).returncode == 2
    with open(project / "talk/proposal.md", "a") as proposal:
        proposal.write(" ")
    assert "proposal.md differs" in run_verify(project, text).stderr
    assert "does not list sha256:" in run_verify(project, text, against="talk/proposal.md").stderr


def test_stale_review_cannot_be_approved(project):
    review = run_cli_json(
        "review", run_signing_command(project, "adopt", "talk")["mission"], cwd=project
    )
    (project / "talk/proposal.md").write_text("# Something else\n")
    assert (
        "proposal.md changed"
        in run_approve(project, review, expected_exit_code=2)["error"]["message"]
    )
    run_cli_json("sync", cwd=project)
    assert (
        run_approve(project, review, expected_exit_code=2)["error"]["code"] == "REVISION_CONFLICT"
    )
    revision = run_cli_json("review", review["mission"], cwd=project)["revision"]
    result = run_signing_command(
        project,
        "request-changes",
        review["mission"],
        "--revision",
        revision,
        "--message",
        "Undo it",
    )
    assert (result["state"], result["folder"]) == ("active", str(project / "talk-round-2"))


def test_approved_mission_shows_signed_waivers(project):
    mission = run_signing_command(project, "adopt", "talk")["mission"]
    goal = run_cli_json("review", mission, cwd=project)["goalHash"]
    receipts.write_receipts(
        project / "late.json", receipts.build_receipt("late", "lost", goal=goal)
    )
    review = run_cli_json("review", mission, cwd=project)
    [no_go] = [check["id"] for check in review["checks"] if not check["go"]]
    run_approve(project, review, f"--waive={no_go}=It is an old one")
    output = run_cli("review", mission, cwd=project).stdout
    assert "SIGNED state" in output and "WAIVED receipts" in output
    assert "because: It is an old one" in output and "NO-GO" not in output
